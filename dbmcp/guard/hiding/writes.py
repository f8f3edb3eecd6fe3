"""Refuses writes that would reveal a restricted value through a constraint.

With `CHECK (bonus <= salary)`, repeated dry runs of `UPDATE … SET bonus = n` find a hidden salary.
"""

from collections.abc import Iterator, Sequence

from sqlglot import exp

from dbmcp.dialect.name_matching import normalize_identifier
from dbmcp.errors import PolicyError
from dbmcp.guard.hiding.hidden_objects import HiddenObjects
from dbmcp.guard.hiding.text_matching import may_reference_columns
from dbmcp.guard.parsed_statement import ParsedStatement
from dbmcp.guard.table_references import ViewDefinitions
from dbmcp.model.catalog import Table


def check_assignments(
    statement: ParsedStatement, targets: Sequence[Table], hidden: HiddenObjects, views: ViewDefinitions
) -> None:
    """Raise PolicyError if `statement` sets a column of `targets` that shares a constraint with a restricted one."""
    assigned_names = set(_iter_assigned_names(statement.tree))
    if not assigned_names:
        return
    for table in targets:
        coupled_names = find_columns_sharing_restricted_constraint(table, hidden)
        # A view can rename the columns of its tables.
        sources = (source for source in views.iter_referenced_tables([table]) if source is not table)
        if any(find_columns_sharing_restricted_constraint(source, hidden) for source in sources):
            coupled_names = {normalize_identifier(column.name) for column in table.columns}
        if names := sorted(assigned_names & coupled_names):
            raise PolicyError(
                f"{table.name.name}.{names[0]} shares a constraint with data that is hidden or masked, "
                "so changing it could reveal that data. Give the SQL to the user instead."
            )


def find_columns_sharing_restricted_constraint(table: Table, hidden: HiddenObjects) -> set[str]:
    """Return the normalized names of the columns whose new value a constraint compares with a restricted column.

    ON UPDATE CASCADE copies a value to other tables, so their constraints count too.
    """
    coupled_names = set()
    for column in table.columns:
        pending = [(table, column.name)]
        visited = set()
        while pending and normalize_identifier(column.name) not in coupled_names:
            current_table, name = pending.pop()
            if (current_table.name, name) in visited:
                continue
            visited.add((current_table.name, name))
            if _shares_constraint_with_restricted_column(current_table, name, hidden):
                coupled_names.add(normalize_identifier(column.name))
            for child, key in hidden.catalog.incoming_foreign_keys.get(current_table.name, ()):
                pending += [
                    (child, source)
                    for source, target in zip(key.columns, key.target_columns, strict=False)
                    if target == name
                ]
    return coupled_names


def _shares_constraint_with_restricted_column(table: Table, column_name: str, hidden: HiddenObjects) -> bool:
    restricted_names = hidden.get_restricted_column_names(table)
    if not restricted_names:
        return False
    if table.lacks_expressions:
        return True
    indexes = [index for index in table.indexes if index.is_unique or index.is_exclusion]
    constraints = [
        *table.checks,
        *(column.generation_expression for column in table.columns),
        *(" ".join((*index.columns, index.predicate)) for index in indexes),
        *(" ".join(key.columns) for key in table.foreign_keys),
        " ".join(table.primary_key),
        " ".join(table.partition_columns),
    ]
    other_names = [name for name in restricted_names if name != column_name]
    return any(
        may_reference_columns(text, [column_name]) and may_reference_columns(text, other_names) for text in constraints
    )


def _iter_assigned_names(tree: exp.Expr) -> Iterator[str]:
    """Yield the names on the left of each assignment in UPDATE, an upsert or MERGE."""
    for clause in tree.find_all(exp.Update, exp.OnConflict):
        for assignment in clause.expressions:
            target = assignment.this if isinstance(assignment, exp.EQ) else assignment
            yield from (normalize_identifier(name.name) for name in target.find_all(exp.Identifier, exp.Literal))
