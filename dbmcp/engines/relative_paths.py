"""Resolves the relative paths in a target against a directory, such as that of the configuration file."""

import re
from contextlib import chdir
from pathlib import Path
from urllib.parse import quote, unquote

from dbmcp.engines.registry import get_engine_entry, strip_target_quotes

_FILE_PARAMETER = re.compile(
    r"(?<=[?&])(ssl[-_]?(?:rootcert|cert|key|crl|ca|truststorepath)|passfile)=([^&@]+)(?=&|$)", re.IGNORECASE
)


def resolve_relative_paths(target: str, base_directory: Path) -> str:
    """Return `target` with its database, certificate and password file paths resolved against `base_directory`."""
    target = strip_target_quotes(target)
    with chdir(base_directory):  # The engine of a relative path depends on the file that it names.
        if parse_path := get_engine_entry(target).parse_path:
            return str(parse_path(target))

    def resolve_path_parameter(parameter: re.Match[str]) -> str:
        name = parameter[1]
        path = unquote(parameter[2])
        if path == "system" or path.startswith("~") or Path(path).is_absolute():
            return parameter[0]
        return f"{name}={quote(str(base_directory / path))}"

    return _FILE_PARAMETER.sub(resolve_path_parameter, target)
