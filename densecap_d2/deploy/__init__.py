"""Putting a model to work elsewhere: behind HTTP, or as an ONNX graph. Each needs an extra."""

from importlib.util import find_spec

from ..errors import DenseCapError

# The extras of pyproject.toml, by what pip installs for them.
_EXTRAS = {"serve": ("fastapi", "uvicorn", "python-multipart"), "onnx": ("onnx", "onnxruntime")}


def require_extra(extra: str) -> None:
    if missing := [name for name in _EXTRAS[extra] if not find_spec(name.replace("-", "_"))]:
        raise DenseCapError(
            f"This needs the extra densecap_d2[{extra}]. Run `pip install {' '.join(missing)}`."
        )
