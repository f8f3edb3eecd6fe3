"""Detects unknown DBMCP_* environment variables. If a misspelt DBMCP_HIDE were ignored, data would stay readable."""

import logging
import os
import re
from collections.abc import Collection
lazy from difflib import get_close_matches

from dbmcp.config.settings import Settings, format_variable_name
from dbmcp.errors import ConfigurationError

log = logging.getLogger(__name__)

_PREFIX = re.compile(r"db[_-]?mcp[_-]*", re.IGNORECASE)
# Suffixes that are not settings: test variables, a host entry's URL, and Kubernetes and Docker service links.
_OTHER_PURPOSE = re.compile(
    r"TEST_\w+|(\w+_)?(URL|URI|DSN)|(\w+_)?(SERVICE_(HOST|PORT\w*)|PORT_\d+_(TCP|UDP|SCTP)\w*)|ENV_\w+|NAME"
)
# Other tools' words for restrictions, in addition to the words of the settings' own names.
_RESTRICTION_WORDS = (
    "hidden mask masked redact exclude excluded include deny denylist block blocked blocklist blacklist allowlist "
    "whitelist ignore restrict restricted disable sensitive private pii read readonly tables columns limit auth config"
)


def check_variable_names(referenced_names: Collection[str]) -> None:
    """Raise ConfigurationError for an unknown variable that resembles a setting, and log any other."""
    known_names = {*map(format_variable_name, Settings.model_fields), *referenced_names}
    # A host entry copies a variable of any name into one of these.
    copied_values = ("", os.environ.get("DATABASE_URL"), os.environ.get(format_variable_name("token")))
    for name, value in sorted(os.environ.items()):
        prefix = _PREFIX.match(name)
        if not prefix or name in known_names or value in copied_values:
            continue
        suffix = name[prefix.end() :]
        if _OTHER_PURPOSE.fullmatch(suffix) or "://" in value:
            continue
        if advice := _suggest_setting(suffix.lower()):
            raise ConfigurationError(f"{name}: unknown setting. {advice}")
        log.warning("%s is not a setting, and is ignored.", name)


def _suggest_setting(name: str) -> str | None:
    settings = list(Settings.model_fields)
    words = re.split("[_-]+", name)
    matches = get_close_matches(name, settings, n=1, cutoff=0.75) or [
        setting for setting in settings if setting in words
    ]
    if matches:
        return f"Did you mean {format_variable_name(matches[0])}?"
    vocabulary = [*"_".join(settings).split("_"), *_RESTRICTION_WORDS.split()]
    if any(get_close_matches(word, vocabulary, n=1, cutoff=0.75) for word in words):
        return "Rename or unset it; `dbmcp serve --help` lists the settings."
    return None
