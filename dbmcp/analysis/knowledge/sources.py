"""Finds and reads the files of the `notes` and `memory` settings, and caches their content until they change."""

import os
import stat
import threading
import time
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from dbmcp.config.settings import Settings
from dbmcp.model.knowledge import Location, Problem, Section
lazy from dbmcp.analysis.knowledge.dbt.loader import list_project_files, read_project
lazy from dbmcp.analysis.knowledge.dbt.project import Project
lazy from dbmcp.analysis.knowledge.markdown import parse_markdown

MAX_FILE_BYTES = 4_000_000
MAX_TOTAL_BYTES = 16_000_000
MAX_FILES = 5_000
MAX_DIRECTORIES = 5_000
# Two writes within this interval can have the same modification time, so a newer file's content is compared too.
TIMESTAMP_RESOLUTION_SECONDS = 2

_MARKDOWN_SUFFIXES = (".md", ".markdown")
_DBT_PROJECT_FILE_NAME = "dbt_project.yml"

type DbtProjects = Sequence[Project]  # an alias is evaluated lazily, so this imports nothing


class LoadedNotes(NamedTuple):
    """The content of the sources. A dbt project becomes sections only once the catalog is known."""

    sections: Sequence[Section] = ()
    problems: Sequence[Problem] = ()
    dbt_projects: DbtProjects = ()

    @property
    def has_metrics(self) -> bool:
        """Whether any section or dbt project defines a metric."""
        has_dbt_metrics = any(project.has_simple_metrics for project in self.dbt_projects)
        return has_dbt_metrics or any(section.is_metric for section in self.sections)


class _SourceKind(Enum):
    MARKDOWN = auto()
    MEMORY = auto()
    DBT = auto()  # the path is a manifest or a dbt_project.yml
    ERROR = auto()


class _Source(NamedTuple):
    path: Path
    kind: _SourceKind
    version: Hashable  # changes whenever the content does; the message for an ERROR


@dataclass
class _NotesCache:
    """The parsed sources of one pair of `notes` and `memory` settings."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    parsed_by_source: dict[_Source, LoadedNotes] = field(default_factory=dict)
    latest: tuple[list[_Source], LoadedNotes] | None = None


class _FileVersion(NamedTuple):
    status: tuple[int, ...]
    is_final: bool  # the file was older than TIMESTAMP_RESOLUTION_SECONDS when it was hashed
    content_hash: int


_file_versions: dict[Path | str, _FileVersion] = {}


def load_notes(settings: Settings) -> LoadedNotes:
    """Return all sections and problems, hidden names included. It is the same object until a file changes."""
    notes_cache = _get_cache(settings.notes, settings.memory)
    with notes_cache.lock:
        sources = _list_sources(settings)
        if notes_cache.latest and notes_cache.latest[0] == sources:
            return notes_cache.latest[1]
        previous = notes_cache.parsed_by_source
        notes_cache.parsed_by_source = {source: previous.get(source) or _read_source(source) for source in sources}
        parts = notes_cache.parsed_by_source.values()
        notes = LoadedNotes(
            [section for part in parts for section in part.sections],
            [problem for part in parts for problem in part.problems],
            [project for part in parts for project in part.dbt_projects],
        )
        notes_cache.latest = sources, notes
        return notes


def get_cached_notes(settings: Settings) -> LoadedNotes | None:
    """Return the result of `load_notes` if no file has changed since it ran, else None."""
    latest = _get_cache(settings.notes, settings.memory).latest
    return latest[1] if latest and latest[0] == _list_sources(settings) else None


@cache
def _get_cache(notes: tuple[Path, ...], memory: Path | None) -> _NotesCache:
    return _NotesCache()


def _list_sources(settings: Settings) -> list[_Source]:
    """Return each file once. The memory file is never read as reviewed notes, even if `notes` includes it."""
    candidates = list(islice((item for path in settings.notes for item in _iter_files(path)), MAX_FILES + 1))
    if len(candidates) > MAX_FILES:
        message = f"notes has more than {MAX_FILES:,} files, so this one and those after it are not read."
        candidates[-1] = _Source(candidates[-1].path, _SourceKind.ERROR, message)
    if settings.memory and os.path.lexists(settings.memory):
        candidates.insert(0, _Source(settings.memory, _SourceKind.MEMORY, None))
    sources = []
    file_ids = set()
    total_bytes = 0
    for source in candidates:
        if source.kind not in (_SourceKind.MARKDOWN, _SourceKind.MEMORY):
            sources.append(source)
            continue
        try:
            status = source.path.stat()
            if (file_id := (status.st_dev, status.st_ino or source.path)) in file_ids:
                continue
            file_ids.add(file_id)
            if message := _find_limit_violation(status, total_bytes):
                sources.append(_Source(source.path, _SourceKind.ERROR, message))
                continue
            total_bytes += status.st_size
            sources.append(source._replace(version=_get_content_hash(source.path, status)))
        except OSError as error:
            sources.append(_build_error_source(source.path, error))
    return sources


def _iter_files(path: Path) -> Iterator[_Source]:
    """Yield `path` itself, or the Markdown files and dbt projects below it in name order."""
    if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir can raise)
        is_dbt_file = path.name == _DBT_PROJECT_FILE_NAME or path.match("*manifest*.json")
        yield _build_dbt_source(path) if is_dbt_file else _Source(path, _SourceKind.MARKDOWN, None)
        return
    errors: list[OSError] = []
    for index, (directory, subdirectories, file_names) in enumerate(path.walk(on_error=errors.append)):
        if index == MAX_DIRECTORIES:
            yield _Source(path, _SourceKind.ERROR, f"only its first {MAX_DIRECTORIES:,} directories are read.")
            break
        if _DBT_PROJECT_FILE_NAME in file_names:  # its other Markdown files are not notes
            subdirectories.clear()
            yield _build_dbt_source(directory / _DBT_PROJECT_FILE_NAME)
            continue
        if index == 0 and "manifest.json" in file_names and not any(name.endswith(".md") for name in file_names):
            yield _build_dbt_source(directory / "manifest.json")  # dbt's target directory
        subdirectories[:] = sorted(name for name in subdirectories if name[0] != "." and name != "node_modules")
        for name in sorted(file_names):
            if name.lower().endswith(_MARKDOWN_SUFFIXES) and name[0] != ".":
                yield _Source(directory / name, _SourceKind.MARKDOWN, None)
    yield from (_build_error_source(Path(error.filename), error) for error in errors)


def _build_dbt_source(path: Path) -> _Source:
    versions: list[Hashable] = []
    for file in list_project_files(path):
        try:
            status = os.stat(file)  # noqa: PTH116 (a Path for each of thousands of files is slow)
            is_small = stat.S_ISREG(status.st_mode) and status.st_size <= MAX_FILE_BYTES
            versions += [
                file,
                _get_content_hash(file, status) if is_small else (status.st_size, status.st_mtime_ns),
            ]
        except OSError as error:  # `read_project` reports it
            versions += [file, error.errno]
    return _Source(path, _SourceKind.DBT, tuple(versions))


def _find_limit_violation(status: os.stat_result, total_bytes: int) -> str:
    if not stat.S_ISREG(status.st_mode):
        return "is not a regular file. The administrator should check the setting."
    if status.st_size > MAX_FILE_BYTES:
        return f"is not read, because it has more than {MAX_FILE_BYTES:,} bytes. The administrator should split it."
    if total_bytes + status.st_size > MAX_TOTAL_BYTES:
        return f"is not read, because the notes have more than {MAX_TOTAL_BYTES:,} bytes in all."
    return ""


def _get_content_hash(path: Path | str, status: os.stat_result) -> int:
    key = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    version = _file_versions.get(path)
    if not (version and version.status == key and version.is_final):
        is_final = abs(time.time() - status.st_mtime) > TIMESTAMP_RESOLUTION_SECONDS
        version = _file_versions[path] = _FileVersion(key, is_final, hash(Path(path).read_bytes()))
    return version.content_hash


def _build_error_source(path: Path, error: OSError) -> _Source:
    message = f"cannot be read: {error.strerror}. The administrator should check the setting."
    return _Source(path, _SourceKind.ERROR, message)


def _read_source(source: _Source) -> LoadedNotes:
    if source.kind is _SourceKind.ERROR:
        return LoadedNotes(problems=[Problem(Location(source.path), str(source.version))])
    if source.kind is _SourceKind.DBT:
        return LoadedNotes(dbt_projects=[read_project(source.path)])
    try:
        content = source.path.read_bytes()
        # A crash can cut a character of the memory file in two, which must not lose the other entries.
        may_be_cut = source.kind is _SourceKind.MEMORY and not content.startswith((b"\xff\xfe", b"\xfe\xff"))
        text = content.decode(errors="replace" if may_be_cut else "strict")
    except OSError as error:
        return _read_source(_build_error_source(source.path, error))
    except UnicodeDecodeError:
        message = "is not UTF-8 (it may be UTF-16). The administrator should save it as UTF-8."
        return LoadedNotes(problems=[Problem(Location(source.path), message)])
    return LoadedNotes(*parse_markdown(text, source.path, is_reviewed=source.kind is _SourceKind.MARKDOWN))
