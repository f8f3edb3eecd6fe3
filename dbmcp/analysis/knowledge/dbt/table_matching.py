"""Matches a project's relations to the tables of a catalog, whose schemas may differ from the project's."""

from collections import Counter
from collections.abc import Callable, Sequence

from dbmcp.analysis.knowledge.dbt.project import Relation
from dbmcp.model.catalog import Catalog, Table, TableName


def match_tables(relations: Sequence[Relation], catalog: Catalog, schemas: Sequence[str]) -> dict[Relation, Table]:
    """Return the table of each relation that has exactly one. `schemas` is the setting of that name.

    `catalog` is unfiltered, so that the description of a hidden table never moves to a visible one of the same name.
    """
    existing_schemas = {name.schema.lower() for name in catalog.tables}
    selected_schemas = {schema.lower().rpartition(".")[2] for schema in schemas}
    # The strongest evidence comes first. A source often has the name of the model that is built from it.
    criteria: list[Callable[[Relation, str], bool]] = [
        lambda relation, schema: schema == relation.schema.lower(),
        lambda relation, schema: f"_{schema}".endswith(f"_{relation.custom_schema.lower()}"),
        lambda relation, schema: not relation.source_name,
        lambda relation, schema: relation.schema.lower() not in existing_schemas,
    ]
    matches: dict[Relation, Table] = {}
    claimed_names: set[TableName] = set()
    for is_candidate in criteria:
        candidates = {
            relation: [
                table
                for table in catalog.find_tables_by_name(relation.identifier)
                if table.name.name.lower() == relation.identifier.lower()  # not the parent of a partition
                and table.name not in claimed_names
                and is_candidate(relation, table.name.schema.lower())
            ]
            for relation in relations
        }
        schema_counts = Counter(table.name[:2] for tables in candidates.values() for table in tables)
        for relation, tables in candidates.items():
            ranks = [
                (
                    table.name.catalog.lower() == relation.database.lower(),
                    table.name.schema.lower() in selected_schemas,
                    schema_counts[table.name[:2]],  # the project is deployed where most of its tables are
                    table.name[:2] in catalog.search_path,
                    table.name.name == relation.identifier,
                )
                for table in tables
            ]
            candidates[relation] = [table for table, rank in zip(tables, ranks, strict=True) if rank == max(ranks)]
        claim_counts = Counter(table.name for tables in candidates.values() for table in tables)
        for relation, tables in candidates.items():
            # Several relations can declare one table, such as a seed and a source.
            if len(tables) == 1 and (claim_counts[tables[0].name] == 1 or is_candidate is criteria[0]):
                matches[relation] = tables[0]
        claimed_names.update(claim_counts)
        relations = [relation for relation in relations if not candidates[relation]]
    return matches
