"""Parses server URLs leniently. No message here quotes a URL, because it may contain a password."""

import re
from urllib.parse import quote, unquote

from sqlalchemy.engine import URL, make_url
from sqlalchemy.exc import ArgumentError

from dbmcp.errors import ConfigurationError

_ENCODING_ADVICE = "If the password has @ / ? # or %, write them as %40 %2F %3F %23 %25."
# The credentials end at the last @ that is followed by a host, unless that @ is in a parameter's value.
_CREDENTIALS = re.compile(r"(?P<user>[^:/?]*):(?P<password>(?:(?!/[\w.-]*\?\w+=).)*)@(?=[^@/?]*(?:[/?]|$))", re.DOTALL)
# Matches the JDBC form `host:5432/db?user=a@b`, where an @ in a parameter does not end any credentials.
_WITHOUT_PASSWORD = re.compile(r"(?:[^/?:]*@)?(?:[^/?@:]*|\[[\w:]+\])(?::\d+)?(?:/[^?@]*)?\?[\w-]+=")


def parse_url(target: str) -> URL:
    """Return the parsed `target`, whose password need not be percent-encoded. Raise ConfigurationError if invalid."""
    scheme, _, remainder = re.sub("^jdbc:", "", target, flags=re.IGNORECASE).partition("://")
    if prefix := _WITHOUT_PASSWORD.match(remainder):
        remainder = prefix[0] + remainder[prefix.end() :].replace("@", "%40")
    elif credentials := _CREDENTIALS.match(remainder):
        user, password = (
            quote(_decode_if_percent_encoded(part), safe="") for part in credentials.group("user", "password")
        )
        remainder = f"{user}:{password}@{remainder[credentials.end() :]}"
    try:
        return make_url(f"{scheme.lower()}://{remainder}")
    except ArgumentError, ValueError:
        raise ConfigurationError(
            f"The URL should be scheme://user:password@host:port/database. {_ENCODING_ADVICE}"
        ) from None


def _decode_if_percent_encoded(text: str) -> str:
    """Return `text` decoded, or unchanged if a stray % or a non-UTF-8 escape shows that it is not encoded."""
    decoded = unquote(text)
    return text if re.search("%(?![0-9A-Fa-f]{2})", text) or "\ufffd" in decoded else decoded
