"""Reporting load errors that are caused by the local machine, not by the file or the network."""

import errno

from ..errors import DenseCapError, first_line, is_out_of_memory, system_message

_LOCAL = {errno.EACCES, errno.EDQUOT, errno.EIO, errno.ENOSPC, errno.EPERM, errno.EROFS}


def raise_if_local(error: BaseException, name: object) -> None:
    """Raise a `DenseCapError` if `error` has a local cause, and otherwise return.

    Local causes are a denied permission, a full or failing disk, lack of memory and a missing
    package. `name` is the file or model that was being loaded, for the message.
    """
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
