"""The pseudonym of a masked value: a prefix, and the start of SHA-256 over a secret key and the value's UTF-8 text.

Each engine computes the same function, so equal text and integers match across the databases of one process.
"""

import hashlib
import re
import secrets

# The prefix keeps engines and spreadsheets from reading a pseudonym as a number.
PSEUDONYM_PREFIX = "m_"
PSEUDONYM_DIGITS = 16
PSEUDONYM_PATTERN = re.compile(f"{PSEUDONYM_PREFIX}[0-9a-f]{{{PSEUDONYM_DIGITS}}}")


class MaskKey(str):
    """The secret key. It has its own type so that an engine can tell it from a statement's other bound values."""

    def __repr__(self) -> str:
        return "MaskKey(***)"


MASK_KEY = MaskKey(secrets.token_hex(32))


def compute_pseudonym(value: bytes) -> str:
    """Return the pseudonym of `value`, for an engine that runs in this process."""
    return PSEUDONYM_PREFIX + hashlib.sha256(MASK_KEY.encode() + value).hexdigest()[:PSEUDONYM_DIGITS]
