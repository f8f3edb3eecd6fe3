"""Checks on a write before it runs: subqueries that read an outer column, and the number of matching rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from sqlglot import exp

from dbmcp.analysis.outer_columns import OuterColumn, find_outer_column
from dbmcp.analysis.scopes import ScopeResolver
from dbmcp.database import Database
from dbmcp.guard import Statement, StatementEffect
from dbmcp.model.catalog import Catalog, Column, Table, TableName
from dbmcp.model.rows import TypeCategory
from dbmcp.worker import run_in_worker


async def find_outer_column_in_writes(database: Database, statements: Sequence[Statement]) -> OuterColumn | None:
    """Return the first column of a write's subquery that resolves to the outer statement by mistake.

    `DELETE FROM orders WHERE id IN (SELECT id FROM refund)` deletes every row if `refund` has no column `id`.
    """
    for index, statement in enumerate(statements):
        if statement.effect is StatementEffect.WRITE and statement.tree.find(exp.Select):
            catalog = await database.get_catalog()
            for preceding_statement in statements[:index]:
                catalog = _apply_schema_change(catalog, preceding_statement.tree)
            if outer_column := await run_in_worker(partial(find_outer_column, ScopeResolver(catalog), statement.tree)):
                return outer_column
    return None


async def count_matching_rows(database: Database, statement: Statement) -> int | None:
    """Return the number of rows that an INSERT, UPDATE or DELETE selects, or None if its form cannot be counted."""
    tree = statement.tree
    source = tree.args.get("expression")
    rows_query: exp.Expr
    if isinstance(tree, exp.Insert) and isinstance(source, exp.Values):
        return len(source.expressions)
    if isinstance(tree, exp.Insert) and isinstance(source, exp.Query):
        rows_query = source.copy()
        _alias_duplicate_outputs(rows_query)
    elif isinstance(tree, exp.Update | exp.Delete) and not tree.args.get("using"):
        # `DELETE FROM t WHERE c` becomes `SELECT 1 FROM t WHERE c`.
        clauses = {name: clause.copy() for name in ("where", "limit", "with_") if (clause := tree.args.get(name))}
        rows_query = exp.Select(expressions=[exp.Literal.number(1)], from_=exp.From(this=tree.this.copy()), **clauses)
    else:
        return None
    sql = f"SELECT count(*) FROM ({database.dialect.generate_sql(rows_query)}) AS affected"
    return int((await database.run_internal_query(sql)).rows[0][0] or 0)


def _apply_schema_change(catalog: Catalog, tree: exp.Expr) -> Catalog:
    """Return `catalog` with the table that a CREATE or ALTER produces. It has no columns if they are unknown."""
    if not isinstance(tree, exp.Create | exp.Alter) or tree.text("kind").upper() not in ("TABLE", "VIEW"):
        return catalog
    if not (reference := tree.this.find(exp.Table)) or not isinstance(reference.this, exp.Identifier):
        return catalog
    if existing_table := catalog.resolve_table(reference):
        if isinstance(tree, exp.Create) and tree.args.get("exists"):
            return catalog
        name = existing_table.name
    else:
        catalog_name, schema = next(iter(catalog.search_path), ("", ""))
        keeps_case = catalog.identifier_rules.matches_name(reference.this, reference.name)
        name = TableName(catalog_name, reference.db or schema, reference.name if keeps_case else reference.name.lower())
    columns = [Column(column_name, "", TypeCategory.OTHER) for column_name in _get_created_columns(tree)]
    return replace(catalog, tables={**catalog.tables, name: Table(name, columns=columns)})


def _get_created_columns(tree: exp.Expr) -> list[str]:
    """Return the column names of `CREATE TABLE t (a int)` or `CREATE ... AS SELECT a`, or [] if they are unknown."""
    if not isinstance(tree, exp.Create) or tree.find(exp.LikeProperty, exp.InheritsProperty):
        return []
    if isinstance(tree.this, exp.Schema):
        return [column.name for column in tree.this.expressions if isinstance(column, exp.ColumnDef | exp.Identifier)]
    outputs = tree.expression.selects if isinstance(tree.expression, exp.Query) else []
    are_all_named = all(isinstance(output, exp.Alias | exp.Column) and not output.is_star for output in outputs)
    return [output.output_name for output in outputs] if are_all_named else []


def _alias_duplicate_outputs(query: exp.Query) -> None:
    """A derived table needs distinct column names: `SELECT n, n` becomes `SELECT n, n AS duplicate_1`."""
    names: set[str] = set()
    for index, output in enumerate(query.selects):
        name = (output.output_name or output.sql()).lower()
        if name in names and not output.is_star:
            output.replace(exp.alias_(output.unalias(), f"duplicate_{index}"))
        names.add(name)
