"""Serving a model over HTTP, and exporting it to ONNX. Each needs optional dependencies."""

from importlib.util import find_spec

from ..errors import DenseCapError

# Maps each extra in pyproject.toml to the packages that pip installs for it.
_EXTRAS = {"serve": ("fastapi", "uvicorn", "python-multipart"), "onnx": ("onnx", "onnxruntime")}


def require_extra(extra: str) -> None:
    if missing := [name for name in _EXTRAS[extra] if not find_spec(name.replace("-", "_"))]:
        raise DenseCapError(
            f"This needs the extra densecap_d2[{extra}]. Run `pip install {' '.join(missing)}`."
        )
