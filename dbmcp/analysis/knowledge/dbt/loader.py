"""Reads a dbt project from its manifest if it has one, and otherwise from its YAML files."""

from pathlib import Path

from dbmcp.analysis.knowledge.dbt.layout import find_resource_files, get_manifest_path
from dbmcp.analysis.knowledge.dbt.manifest import read_manifest
from dbmcp.analysis.knowledge.dbt.metrics import translate_metric
from dbmcp.analysis.knowledge.dbt.project import Project, report_unreadable_file
from dbmcp.analysis.knowledge.dbt.properties import Properties, UnsupportedInputError, build_properties, read_yaml_file
from dbmcp.analysis.knowledge.dbt.yaml_project import read_yaml_project
from dbmcp.model.knowledge import Location, Problem


def list_project_files(path: Path) -> list[str]:
    """Return the files whose change requires `read_project(path)` to run again."""
    if path.suffix == ".json":
        return [str(path)]
    settings = _read_settings(path, [])
    manifest_path = get_manifest_path(settings)
    return [str(path), *([str(manifest_path)] if manifest_path.is_file() else find_resource_files(settings))]


def read_project(path: Path) -> Project:
    """Return the project of `path`, a manifest or a `dbt_project.yml`. What cannot be read is among its problems."""
    problems: list[Problem] = []
    project = None
    settings = None if path.suffix == ".json" else _read_settings(path, problems)
    manifest_path = path if settings is None else get_manifest_path(settings)
    if settings is None or manifest_path.is_file():
        with report_unreadable_file(problems, manifest_path):
            project = read_manifest(manifest_path)
    project = project or (Project() if settings is None else read_yaml_project(settings))
    project.problems += problems
    project.has_simple_metrics = any(_can_translate_metric(metric, project) for metric in project.metrics)
    return project


def _can_translate_metric(metric: Properties, project: Project) -> bool:
    try:
        translate_metric(metric, project.semantic_models)
    except UnsupportedInputError:
        return False
    return metric.is_enabled


def _read_settings(path: Path, problems: list[Problem]) -> Properties:
    with report_unreadable_file(problems, path):
        return read_yaml_file(path)
    return build_properties({}, Location(path))
