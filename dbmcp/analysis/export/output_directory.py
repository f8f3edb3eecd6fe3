"""The files of one export: a new destination inside the export directory, and a temporary workspace."""

import ntpath
from contextlib import suppress
from pathlib import Path
from typing import Self

from dbmcp.analysis.export.writers import WRITERS
from dbmcp.engines.common.locked_directory import LockedDirectory
from dbmcp.errors import PolicyError, RequestError
from dbmcp.escaping import escape_control_characters

WORKSPACE_PREFIX = ".dbmcp-"
_SPOOL_NAME = "rows"
_TEMPORARY_OUTPUT_NAME = "draft"


def resolve_output_path(export_directory: Path, file_name: str) -> Path:
    """Return the absolute path for `file_name` in `export_directory`.

    Raise PolicyError if it is outside that directory, and RequestError if the name is invalid or the file exists.
    """
    if escape_control_characters(file_name) != file_name:
        raise RequestError("file cannot have a line break or another control character. Give a name like orders.csv.")
    if Path(file_name).suffix.lower() not in WRITERS:
        raise RequestError(f"file must end in {', '.join(WRITERS)}.")
    requested_path = export_directory / file_name
    path = requested_path.parent.resolve() / requested_path.name
    if not path.is_relative_to(export_directory.resolve()):
        raise PolicyError(f"exports go only inside {export_directory}. Give a plain name such as orders.csv.")
    for part in path.relative_to(export_directory.resolve()).parts:
        # Windows' naming rules apply on every platform, since the file may be copied to Windows.
        if ntpath.isreserved(part) or ":" in part or "\\" in part or part.startswith(WORKSPACE_PREFIX):
            raise RequestError(
                'A file or directory name cannot have < > : " | ? * \\, end in a space or a dot, '
                f"start with {WORKSPACE_PREFIX} or be that of a device. Give one like orders.csv."
            )
    if path.exists() or path.is_symlink():
        raise _build_file_exists_error(path)
    return path


def move_without_overwriting(temporary_path: Path, output_path: Path) -> None:
    """Move `temporary_path` to `output_path`. Raise RequestError if `output_path` exists."""
    output_path.parent.mkdir(parents=True, exist_ok=True)
    try:
        output_path.touch(exist_ok=False)  # reserves the name, which a concurrent export may have taken
    except FileExistsError:
        raise _build_file_exists_error(output_path) from None
    try:
        temporary_path.move(output_path)  # a rename, unless a subdirectory is on another file system
    except OSError:
        output_path.unlink()
        raise


def _build_file_exists_error(path: Path) -> RequestError:
    return RequestError(f"{path} exists, and is never overwritten. Choose another name.")


class Workspace:
    """A locked temporary directory for the spool and the unfinished output. It is removed on exit."""

    def __init__(self, export_directory: Path, output_directory: Path) -> None:
        export_directory.mkdir(parents=True, exist_ok=True)
        self._directory = LockedDirectory(export_directory, WORKSPACE_PREFIX)
        for parent in {export_directory, output_directory}:
            self._directory.remove_stale_directories(parent, WORKSPACE_PREFIX)
        self.spool_file = (self._directory.path / _SPOOL_NAME).open("w+b")
        self.temporary_output_path = self._directory.path / _TEMPORARY_OUTPUT_NAME

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove_directory()

    def remove_directory(self) -> None:
        """Close the spool file and delete the workspace, ignoring errors."""
        with suppress(OSError):  # The last flush fails on a full disk.
            self.spool_file.close()
        self._directory.remove()
