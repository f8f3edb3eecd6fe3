"""Finds the files of a dbt project, as its `dbt_project.yml` configures them."""

import os
from pathlib import Path

from dbmcp.analysis.knowledge.dbt.properties import Properties
from dbmcp.analysis.knowledge.dbt.templates import has_template

PROJECT_FILE_NAME = "dbt_project.yml"
MANIFEST_FILE_NAME = "manifest.json"
MAX_DIRECTORY_ENTRIES = 100_000

# For each kind of resource: the keys that list its directories, the current one first, and the default.
_DIRECTORY_SETTINGS = {
    "models": (("model-paths", "source-paths"), ["models"]),
    "seeds": (("seed-paths", "data-paths"), ["seeds"]),
    "snapshots": (("snapshot-paths",), ["snapshots"]),
    "analyses": (("analysis-paths",), ["analyses"]),
    "macros": (("macro-paths",), ["macros"]),
    "tests": (("test-paths",), ["tests"]),
    "docs": (("docs-paths",), []),
}
_DEFINITION_SUFFIXES = {"models": (".sql", ".py"), "seeds": (".csv",), "snapshots": (".sql",)}
_PROPERTY_SUFFIXES = (".yml", ".yaml", ".md")
_EXCLUDED_NAMES = ("dbt_packages", "dbt_modules", "profiles.yml", "profiles.yaml", PROJECT_FILE_NAME)


def get_manifest_path(settings: Properties) -> Path:
    """Return where dbt writes the manifest of the project whose `dbt_project.yml` has `settings`."""
    return _get_target_directory(settings) / MANIFEST_FILE_NAME


def find_resource_files(settings: Properties) -> dict[str, tuple[str, ...]]:
    """Return the files that define or describe resources, each with its kind and subdirectories: `models, marts`.

    This runs on every call, so the paths are strings: a Path for each would take most of the time.
    """
    root = settings.location.path.parent
    packages_directory = root / (settings.get_text("packages-install-path") or "dbt_packages")
    excluded_directories = {_get_target_directory(settings), packages_directory}
    files: dict[str, tuple[str, ...]] = {}
    entry_count = 0
    for kind, (keys, default_names) in _DIRECTORY_SETTINGS.items():
        suffixes = _PROPERTY_SUFFIXES + _DEFINITION_SUFFIXES.get(kind, ())
        for top_name in next(filter(None, map(settings.get_list, keys)), default_names):
            top_directory = root / str(top_name)
            for directory, directory_names, file_names in top_directory.walk():
                entry_count += len(directory_names) + len(file_names)
                if entry_count > MAX_DIRECTORY_ENTRIES:
                    return files
                directory_names[:] = [
                    name for name in _filter_names(directory_names) if directory / name not in excluded_directories
                ]
                config_keys = (kind, *directory.parts[len(top_directory.parts) :])
                for name in _filter_names(file_names):
                    if name.lower().endswith(suffixes):
                        files.setdefault(f"{directory}{os.sep}{name}", config_keys)
    return files


def _filter_names(names: list[str]) -> list[str]:
    return sorted(name for name in names if not name.startswith(".") and name not in _EXCLUDED_NAMES)


def _get_target_directory(settings: Properties) -> Path:
    name = os.environ.get("DBT_TARGET_PATH") or settings.get_text("target-path")
    return settings.location.path.parent / (name if name and not has_template(name) else "target")
