"""Reads the TOML file into tables. Errors name the key and the likely fix, and never quote a value."""

import os
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from dbmcp.config.settings import SHELL_VARIABLE, VARIABLE_REFERENCE, has_credentials
from dbmcp.errors import ConfigurationError

BACKSLASH_ADVICE = "In double quotes a backslash starts an escape. Write a path with forward slashes: C:/data/shop.db."

_VARIABLE_SYNTAX_ADVICE = "write a variable as ${NAME} or ${NAME:-default}, with no variable in the default."
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f]")

# Suggested fixes, keyed by a pattern for the line that tomllib rejects. The first match applies.
_SYNTAX_FIXES = {
    r"\x00": "The file may be UTF-16: save it as UTF-8.",
    r"^\s*```": "Remove the lines of the Markdown fence.",
    r"=\s*[“”‘’]|^[^\"']*[＝，【】\u00a0\u3000]": "Retype the line with plain ASCII quotes, punctuation and spaces.",
    r'=[^\']*"[^"]*\\': f"{BACKSLASH_ADVICE} Put other such text in 'single quotes'.",
    r"=\s*(?:True|False|TRUE|FALSE|yes|no|on|off)\s*(?:#|$)": "Write true or false, in lower case.",
    r"""=\s*[^\s"'\[{]""": "Put text in quotes; write a number without a unit.",
    r"""^\s*[\w.-]+\s*:""": 'Write key = "value".',
    r"""=\s*(?:"[^"]*|'[^']*)$""": 'Close the quote. Text of several lines goes between """ and """.',
    "": "Check the quotes, commas and brackets there.",
}


@dataclass(frozen=True)
class TomlTable:
    """A table of the config file, with its key path for error messages.

    The `get_*` methods raise ConfigurationError for a missing key, a wrong type or an unset variable.
    """

    file_name: str
    key_path: tuple[str, ...]
    values: Mapping[str, Any]

    @property
    def base_directory(self) -> Path:
        """The directory of the config file, at which relative paths start."""
        return Path(self.file_name).absolute().parent

    def build_error(self, key: str | None, problem: str) -> ConfigurationError:
        """Return an error that names the file and the path of `key`, or of this table if `key` is None."""
        dotted_key = ".".join(self.key_path if key is None else (*self.key_path, key))
        return ConfigurationError(f"{self.file_name}: {dotted_key}: {problem}")

    def reject_unknown_keys(self, known_keys: Collection[str], advice: Mapping[str, str]) -> None:
        """Raise ConfigurationError for a key not in `known_keys`. `advice` maps commonly misplaced keys to a fix."""
        for key in self.values:
            if key not in known_keys:
                raise self.build_error(
                    key, f"unknown key. {advice.get(key) or suggest_closest_choice(key, known_keys)}"
                )

    def iter_subtables(self, key: str, example: str) -> Iterator[tuple[str, TomlTable]]:
        """Yield the name and table of each `[key.NAME]`. Raise ConfigurationError, with `example`, for a non-table."""
        subtables = self.values.get(key, {})
        if not isinstance(subtables, dict):
            raise self.build_error(key, f"should hold tables with names. Write {example}")
        for name, values in subtables.items():
            if not isinstance(values, dict):
                raise self.build_error(f"{key}.{name}", f"should be a table. Write {example}")
            yield name, TomlTable(self.file_name, (*self.key_path, key, name), values)

    def get_raw_string(self, key: str, default: str | None = None) -> str:
        """Return the string at `key`, without expanding variables. If `default` is None, `key` is required."""
        value = self.values.get(key, default)
        if value is None:
            raise self.build_error(None, f'has no {key}. Add {key} = "…".')
        if not isinstance(value, str):
            raise self.build_error(key, "should be a quoted string.")
        return value

    def get_expanded_string(self, key: str, default: str | None = None) -> str:
        """Return the stripped string at `key`, with `${NAME}` and `${NAME:-default}` expanded."""
        return self._expand_variables(key, self.get_raw_string(key, default)).strip()

    def get_path_or_url(self, key: str) -> str:
        """Return the expanded string at `key`, which must have no control character: "C:\\temp" parses as a tab."""
        if _CONTROL_CHARACTER.search(self.get_raw_string(key).strip("\n")):
            raise self.build_error(key, f"holds a control character. {BACKSLASH_ADVICE}")
        return self.get_expanded_string(key)

    def get_expanded_value(self, key: str) -> object:
        """Return the value at `key`, with variables expanded in a string or in the strings of a list."""
        value = self.values[key]
        if isinstance(value, list):
            return [self._expand_variables(key, item) if isinstance(item, str) else item for item in value]
        return self.get_expanded_string(key) if isinstance(value, str) else value

    def iter_variable_references(self) -> Iterator[tuple[str, bool]]:
        """Yield (name, has_default) for each variable reference in this table and its subtables, except in `sql`."""
        for key, value in self.values.items():
            if isinstance(value, dict):
                yield from TomlTable(self.file_name, (*self.key_path, key), value).iter_variable_references()
            elif key != "sql":
                for text in map(str, value if isinstance(value, list) else [value]):
                    for match in VARIABLE_REFERENCE.finditer(text):
                        name, default = match.groups()
                        if name:
                            yield name, default is not None

    def _expand_variables(self, key: str, text: str) -> str:
        def resolve_variable(match: re.Match[str]) -> str:
            name, default = match.groups()
            if not name:
                raise self.build_error(key, _VARIABLE_SYNTAX_ADVICE)
            if (value := os.environ.get(name) or default) is None:
                raise self.build_error(
                    key,
                    f"the variable {name} is not set, or is empty. "
                    f"Set it where this server starts, or write ${{{name}:-default}}.",
                )
            return value

        # Read literally, `token = "$TOKEN"` would be a token that anyone can guess.
        if SHELL_VARIABLE.fullmatch(text.strip()):
            raise self.build_error(key, _VARIABLE_SYNTAX_ADVICE)
        return VARIABLE_REFERENCE.sub(resolve_variable, text)


def suggest_closest_choice(unknown_name: str, choices: Collection[str]) -> str:
    """Return a sentence that suggests the choice closest to `unknown_name`, or lists `choices` if none is close."""
    matches = get_close_matches(unknown_name.lower().removeprefix("dbmcp_"), choices, 1)
    return f"Did you mean {matches[0]}?" if matches else f"Choose from: {', '.join(choices)}."


def read_toml(path: Path) -> TomlTable:
    """Return the root table of the file `path`. Raise ConfigurationError if it is unreadable or not valid TOML."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        if has_credentials(str(path)) or re.search(r"\w\w:/", str(path)):
            raise ConfigurationError("--config takes a TOML file. Give a URL without --config.") from None
        raise ConfigurationError(f"Cannot read the config file {path.absolute()}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigurationError(
            f"{path} is not UTF-8 text. It may be UTF-16, as PowerShell writes, or in a Windows code page: "
            "save it as UTF-8."
        ) from None
    try:
        return TomlTable(str(path), (), tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise ConfigurationError(f"{path}: {error}. {_suggest_syntax_fix(str(error), text)}") from None


def _suggest_syntax_fix(message: str, text: str) -> str:
    if message.startswith(("Cannot overwrite", "Cannot declare", "Duplicate")):
        return "That key or table is defined twice: remove or rename one."
    match = re.search(r"at line (\d+)", message)
    line_index = int(match[1]) - 1 if match else -1  # without a line number, the error is at the end of the file
    line = text.split("\n")[line_index]
    return next(fix for pattern, fix in _SYNTAX_FIXES.items() if re.search(pattern, line))
