"""The secret that a client needs for the library, where others can reach the server."""

import os
import re
import secrets

from ...errors import DenseCapError

VARIABLE = "DENSECAP_PHOTOS_KEY"


def choose_key(is_local: bool) -> str | None:
    """Return the user's own key, else a random one, or None if only this machine can connect."""
    if (key := os.getenv(VARIABLE)) is None:
        return None if is_local else secrets.token_urlsafe(24)
    if not re.fullmatch(r"[A-Za-z0-9_-]{16,}", key):
        raise DenseCapError(
            f"{VARIABLE} must be 16 or more letters, digits, - and _. Change it, or unset it."
        )
    return key
