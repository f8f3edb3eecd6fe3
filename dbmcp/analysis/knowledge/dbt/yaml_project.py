"""Reads a project that has no manifest, from its YAML files, docs blocks and literal `config()` calls."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dbmcp.analysis.knowledge.dbt.layout import find_resource_files
from dbmcp.analysis.knowledge.dbt.project import (
    TEST_NAMES,
    DataTest,
    Description,
    Project,
    Relation,
    report_skipped,
    report_unreadable_file,
)
from dbmcp.analysis.knowledge.dbt.properties import (
    Properties,
    UnsupportedInputError,
    build_properties,
    read_text_file,
    read_yaml_file,
)
from dbmcp.analysis.knowledge.dbt.templates import (
    find_blocks,
    has_template,
    parse_call,
    parse_config_calls,
    render_description,
)
from dbmcp.model.knowledge import Location

_NODE_KINDS = ("models", "seeds", "snapshots")


def read_yaml_project(settings: Properties) -> Project:
    """Return the project whose `dbt_project.yml` has `settings`. An unreadable file becomes one of its problems."""
    return _ProjectReader(settings).read_project()


class _ProjectReader:
    def __init__(self, settings: Properties) -> None:
        self._settings = settings
        self._package = settings.get_text("name")
        self._project = Project()
        self._documents: list[Properties] = []
        self._doc_blocks: dict[str, str] = {}
        self._node_names: set[str] = set()  # including those that have no table
        # By the name of a model, seed or snapshot: its config in dbt_project.yml, and in its own file.
        self._definitions: dict[str, tuple[Properties, dict[str, Any]]] = {}

    def read_project(self) -> Project:
        for name, config_keys in find_resource_files(self._settings).items():
            path = Path(name)
            with report_unreadable_file(self._project.problems, path):
                self._read_file(path, config_keys)
        for document in self._documents:
            for source in document.get_entries("sources"):
                self._add_source(source)
            for kind in _NODE_KINDS:
                for node in document.get_entries(kind):
                    self._add_node_versions(node)
            for semantic_model in document.get_entries("semantic_models"):
                self._add_semantic_model(semantic_model)
            self._project.metrics += map(self._render_description_property, document.get_entries("metrics"))
        for name, (inherited_config, _) in list(self._definitions.items()):  # those that no YAML file describes
            self._add_node_versions(build_properties({"name": name}, inherited_config.location))
        self._add_package_models()
        return self._project

    def _add_package_models(self) -> None:
        """Add the models that only a `ref` names. They belong to packages, which are not read, so have no alias."""
        relations = self._project.relations
        owners = [test.arguments for group in relations.values() for relation in group for test in relation.tests]
        for owner in (*owners, *self._project.semantic_models, *self._project.metrics):
            call = parse_call(owner.get_text("to", "model"))
            if call and call.function == "ref" and len(call.arguments) == 1:
                name = str(call.arguments[0])
                if name not in self._node_names:
                    self._node_names.add(name)
                    relations[name].append(Relation(name, name, Description("", owner.location)))

    def _read_file(self, path: Path, config_keys: Sequence[str]) -> None:
        suffix = path.suffix.lower()
        if suffix in (".yml", ".yaml"):
            self._documents.append(read_yaml_file(path))
        elif suffix == ".md":
            for name, content in find_blocks(read_text_file(path), "docs").items():
                self._doc_blocks[name] = self._doc_blocks[f"{self._package}.{name}"] = content
        else:
            sql = read_text_file(path) if suffix == ".sql" else ""
            for name, text in (find_blocks(sql, "snapshot") or {path.stem: sql}).items():
                inherited_config = build_properties(self._get_inherited_config([*config_keys, name]), Location(path))
                self._definitions[name] = (inherited_config, parse_config_calls(text))

    def _get_inherited_config(self, config_keys: Sequence[str]) -> dict[str, Any]:
        """Return what dbt_project.yml sets on the path `models: {project: {marts: {orders: ...}}}`."""
        config: dict[str, Any] = {}
        level = self._settings
        for key in (config_keys[0], self._package, *config_keys[1:]):
            level = level.get_mapping(key)
            config |= {name.removeprefix("+"): value for name, value in level.items() if not isinstance(value, dict)}
        return config

    def _add_source(self, source: Properties) -> None:
        source_name = source.get_text("name")
        schema = source.get_text("schema", "name")
        for table in source.get_entries("tables"):
            if source.is_enabled and table.is_enabled:
                relation = Relation(
                    name=table.get_text("name"),
                    identifier=table.get_text("identifier", "name"),
                    description=self._get_description(table),
                    source_name=source_name,
                    database=source.get_text("database"),
                    schema="" if has_template(schema) else schema,
                    custom_schema=source_name,
                )
                self._add_relation(relation, table, table.get_entries("columns"))

    def _add_node_versions(self, node: Properties) -> None:
        name = node.get_text("name")
        self._node_names.add(name)
        versions = node.get_entries("versions")
        version_names = [version.get_text("v") for version in versions]
        latest_version = node.get_text("latest_version") or max(version_names, key=lambda v: (len(v), v), default="")
        for version in versions or [build_properties({}, node.location)]:
            version_name = version.get_text("v")
            default_identifier = f"{name}_v{version_name.replace('.', '_')}" if version_name else name
            config = self._pop_node_config(node, version, version.get_text("defined_in") or default_identifier)
            if not config.is_enabled or config.get_text("materialized") == "ephemeral":
                continue
            schema = config.get_text("target_schema")
            relation = Relation(
                name=name,
                identifier=config.get_text("alias") or default_identifier,
                description=self._get_description(version if version.get_text("description") else node),
                package=self._package,
                version=version_name,
                is_latest_version=version_name == latest_version,
                schema="" if has_template(schema) else schema,
                custom_schema=config.get_text("schema"),
            )
            self._add_relation(relation, node, _list_version_columns(node, version))
        self._add_inline_semantic_model(node)

    def _pop_node_config(self, node: Properties, version: Properties, file_stem: str) -> Properties:
        """Return the config of one version of `node`, merged in dbt's order of precedence."""
        definition = self._definitions.pop(file_stem, None) or self._definitions.pop(node.get_text("name"), None)
        inherited_config, file_config = definition or (Properties(), {})
        config = {**inherited_config, **node.get_mapping("config"), **version.get_mapping("config"), **file_config}
        return build_properties(config, node.location)

    def _add_relation(self, relation: Relation, node: Properties, columns: list[Properties]) -> None:
        with report_skipped(self._project.problems, node.location, relation.name):
            if has_template(relation.identifier):
                raise UnsupportedInputError("its table name is a template. Run `dbt parse` to write a manifest")
            relation.tests += _list_tests(node, "")
            for column in columns:
                relation.columns[column.get_text("name")] = self._get_description(column)
                relation.tests += _list_tests(column, column.get_text("name"))
            self._project.relations[relation.name].append(relation)

    def _add_semantic_model(self, semantic_model: Properties) -> None:
        self._project.semantic_models.append(semantic_model)
        for measure in semantic_model.get_entries("measures"):
            if measure.get("create_metric") is True and semantic_model.is_enabled:
                type_params = build_properties({"measure": measure.get_text("name")}, measure.location)
                metric = {key: measure.get(key) for key in ("name", "label", "description")}
                properties = build_properties(metric | {"type_params": type_params}, measure.location)
                self._project.metrics.append(self._render_description_property(properties))

    def _add_inline_semantic_model(self, node: Properties) -> None:
        """Convert the form of dbt 1.12, in which a model has its own metrics and its columns are the dimensions."""
        options = node.get_mapping("semantic_model")
        if node.get("semantic_model") in (None, False) or not options.is_enabled:
            return
        name = options.get_text("name") or node.get_text("name")
        semantic_model = node.with_values({"name": name, "model": f"ref({node.get_text('name')!r})", "defaults": node})
        for singular, plural in (("dimension", "dimensions"), ("entity", "entities")):
            semantic_model[plural] = node.get_mapping("derived_semantics").get_entries(plural)
            for column in node.get_entries("columns"):
                if column.get(singular):  # a mapping, or only the type
                    element = {"name": column.get("name"), "type": column.get(singular), "expr": column.get("name")}
                    semantic_model[plural].append(column.with_values(element | column.get_mapping(singular)))
        self._project.semantic_models.append(semantic_model)
        for metric in node.get_entries("metrics"):
            aggregation = metric.with_values({"semantic_model": name})
            type_params = metric.with_values({"metric_aggregation_params": aggregation})
            converted_metric = metric.with_values({"type_params": type_params})
            self._project.metrics.append(self._render_description_property(converted_metric))

    def _render_description_property(self, properties: Properties) -> Properties:
        return properties.with_values({"description": self._get_description(properties).text})

    def _get_description(self, properties: Properties) -> Description:
        text = ""
        subject = f"the description of {properties.get_text('name')}"
        with report_skipped(self._project.problems, properties.location, subject):
            text = render_description(properties.get_text("description"), self._doc_blocks)
        return Description(text, properties.location)


def _list_version_columns(node: Properties, version: Properties) -> list[Properties]:
    """Return the columns of `node` that `version` inherits through `include` and `exclude`, and its own."""
    own_columns = version.get_entries("columns")
    columns = node.get_entries("columns")
    for selector in (column for column in own_columns if "name" not in column):
        included_names = selector.get_list("include") or [column.get("name") for column in columns]
        columns = [
            column
            for column in columns
            if column.get("name") in included_names and column.get("name") not in selector.get_list("exclude")
        ]
    return list({column.get_text("name"): column for column in (*columns, *own_columns) if "name" in column}.values())


def _list_tests(owner: Properties, column_name: str) -> list[DataTest]:
    """Return the enabled tests of a column or, if `column_name` is empty, those of a table that name a column."""
    tests = []
    for entry in (*owner.get_list("tests"), *owner.get_list("data_tests")):
        if not isinstance(entry, Properties):  # `- unique`
            name, body = str(entry), build_properties({}, owner.location)
        elif "test_name" in entry:
            name, body = entry.get_text("test_name"), entry
        else:  # `- relationships: {to: ...}`
            name = next(iter(entry), "")
            body = entry.get_mapping(name).with_values({})
            body.location = entry.location
        arguments = body.get_config().with_values(body.get_mapping("arguments"))
        if name.removeprefix("dbt.") in TEST_NAMES and arguments.is_enabled:
            tests.append(
                DataTest(name.removeprefix("dbt."), column_name or arguments.get_text("column_name"), arguments)
            )
    return tests
