"""Telling a fault of this machine from one of the file or the network."""

import errno

from ..errors import DenseCapError, first_line, is_out_of_memory, system_message

_LOCAL = {errno.EACCES, errno.EDQUOT, errno.EIO, errno.ENOSPC, errno.EPERM, errno.EROFS}


def raise_if_local(error: BaseException, name: object) -> None:
    """Name a permission, a full disk, a missing package or memory, if that is behind `error`."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, OSError) and cause.errno in _LOCAL:
            raise DenseCapError(f"Cannot load {name}: {system_message(cause)}") from error
        if is_out_of_memory(cause):
            raise DenseCapError(f"Cannot load {name}: memory is full. Free some.") from error
        cause = cause.__cause__
    if isinstance(error, ImportError):
        raise DenseCapError(
            f"{name} needs a package that cannot be imported ({first_line(error)}). Install it."
        ) from error
