"""Reads a project from `manifest.json`, in which dbt has already rendered the templates."""

import re
from pathlib import Path

from dbmcp.analysis.knowledge.dbt.project import TEST_NAMES, DataTest, Description, Project, Relation
from dbmcp.analysis.knowledge.dbt.properties import Properties, UnsupportedInputError, read_json_file

_RESOURCE_TYPES = ("model", "seed", "snapshot", "source")
_REFERENCE = re.compile(r"\b(?:ref|source)\([^()]*\)")


def read_manifest(path: Path) -> Project:
    """Return the project in the manifest `path`. Raise UnsupportedInputError if it is not a readable manifest."""
    manifest = read_json_file(path)
    if not isinstance(manifest.get("nodes"), dict):
        raise UnsupportedInputError("not a dbt manifest, as it has no `nodes`")
    project = Project(semantic_models=manifest.get_entries("semantic_models"), metrics=manifest.get_entries("metrics"))
    nodes = [node for key in ("nodes", "sources") for node in manifest.get_entries(key) if node.is_enabled]
    relations_by_id = {}
    for node in nodes:
        is_ephemeral = node.get_mapping("config").get_text("materialized") == "ephemeral"
        if node.get_text("resource_type") in _RESOURCE_TYPES and not is_ephemeral:
            relation = _build_relation(node)
            project.relations[relation.name].append(relation)
            relations_by_id[node.get_text("unique_id")] = relation
    for node in nodes:
        metadata = node.get_mapping("test_metadata")
        if metadata.get_text("name") not in TEST_NAMES or metadata.get_text("namespace") not in ("", "dbt"):
            continue
        arguments = metadata.get_mapping("kwargs").with_values({"where": node.get_mapping("config").get("where")})
        tested_relation = relations_by_id.get(node.get_text("attached_node"))
        # A source's test has no `attached_node`, nor has any test before dbt 1.5.
        if not tested_relation and (reference := _REFERENCE.search(arguments.get_text("model"))):
            tested_relation = project.find_relation(reference[0])
        if tested_relation:
            column_name = node.get_text("column_name") or arguments.get_text("column_name")
            tested_relation.tests.append(DataTest(metadata.get_text("name"), column_name, arguments))
    return project


def _build_relation(node: Properties) -> Relation:
    return Relation(
        name=node.get_text("name"),
        identifier=node.get_text("alias", "identifier", "name"),
        description=Description(node.get_text("description"), node.location),
        package=node.get_text("package_name"),
        source_name=node.get_text("source_name"),
        version=node.get_text("version"),
        is_latest_version=node.get_text("latest_version") in ("", node.get_text("version")),
        database=node.get_text("database"),
        schema=node.get_text("schema"),
        custom_schema=node.get_mapping("config").get_text("schema"),
        columns={
            column.get_text("name"): Description(column.get_text("description"), node.location)
            for column in node.get_entries("columns")
        },
    )
