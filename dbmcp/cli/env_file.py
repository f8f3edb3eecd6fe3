"""Loads the `env_file` setting into the environment. No message quotes a line of the file."""

import io
import os
import re
from collections import ChainMap
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from dotenv.parser import parse_stream

from dbmcp.config.settings import expand_variable_references, format_variable_name, list_referenced_names
from dbmcp.errors import ConfigurationError

_VARIABLE_NAME = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)
_SINGLE_QUOTED_ASSIGNMENT = re.compile(r"[^=]*=\s*'")


class EnvFileError(ConfigurationError):
    """The env file is unreadable or malformed."""

    def __init__(self, problem: str) -> None:
        super().__init__(f"env_file: {problem}")
        self.problem = problem


class EnvFile(NamedTuple):
    """The absolute path of an env file, and the variables that it sets."""

    path: Path
    variables: Mapping[str, str]
    referenced_names: frozenset[str]  # each NAME of a `${NAME}` in its values

    def apply_to_environment(self) -> None:
        """Set each variable that the environment lacks or has empty, as a host passes one that it does not know."""
        for name, value in self.variables.items():
            if not os.environ.get(name):
                os.environ[name] = value

    def list_overridden_names(self) -> list[str]:
        """Return the variables for which the environment has another value."""
        return [name for name, value in self.variables.items() if os.environ.get(name) != value]


def read_env_file(path: Path) -> EnvFile:
    """Return the variables in `path`. Raise EnvFileError if it is unreadable or malformed.

    Outside single quotes, `${NAME}` is replaced if the environment or an earlier line sets NAME.
    """
    encoding_problem = f"{path} is not UTF-8 text. It may be UTF-16, as PowerShell writes: save it as UTF-8."
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise EnvFileError(f"cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise EnvFileError(encoding_problem) from None
    if "\0" in text:
        raise EnvFileError(encoding_problem)
    variables: dict[str, str] = {}
    referenced_names: set[str] = set()
    known_variables = ChainMap({name: value for name, value in os.environ.items() if value}, variables)
    # Not dotenv_values, which only logs a line that it cannot parse: that line may be DBMCP_HIDE.
    for binding in parse_stream(io.StringIO(text)):
        if binding.error or (binding.key is not None and not _VARIABLE_NAME.fullmatch(binding.key)):
            source = binding.original.string  # includes the empty lines before it
            line_number = binding.original.line + source.removesuffix(source.lstrip()).count("\n")
            raise EnvFileError(f"line {line_number} of {path} should be NAME=value. Check its name and its quotes.")
        if binding.key is None or binding.value is None:
            continue
        if _SINGLE_QUOTED_ASSIGNMENT.match(binding.original.string):
            variables[binding.key] = binding.value
        else:
            variables[binding.key] = expand_variable_references(binding.value, known_variables)
            referenced_names.update(list_referenced_names(binding.value))
    variables.pop(format_variable_name("env_file"), None)  # one file does not name another
    return EnvFile(path, variables, frozenset(referenced_names))
