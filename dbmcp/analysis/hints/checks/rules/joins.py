"""Checks the equalities between a query's tables against `joins` rules."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from sqlglot import exp

from dbmcp.analysis.hints.checks.rules.equalities import Equality, Operand
from dbmcp.analysis.hints.checks.rules.table_reads import TableRead
from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.hints.notes import Note
from dbmcp.analysis.join_keys import get_cached_join_keys
from dbmcp.analysis.scopes import ColumnOrigin, FromItem
from dbmcp.analysis.search_terms import extract_terms
from dbmcp.model.catalog import Column, Table, TableName

type ColumnKey = tuple[TableName, str]


class JoinRule(NamedTuple):
    """A valid `joins` rule: `column` of `table` references one of `targets`."""

    quotation: str  # the start of its note
    table: Table
    column: Column
    targets: Sequence[tuple[Table, Column]]


def iter_join_violations(
    context: HintContext, reads: Sequence[TableRead], equalities: Sequence[Equality], rules: Sequence[JoinRule]
) -> Iterator[Note]:
    """Yield a note for each join that matches a rule's column with another key, or its two tables by other columns."""
    rule_tables = {rule.table.name for rule in rules} | {table.name for rule in rules for table, _ in rule.targets}
    equalities = [
        (_resolve_view_column(left, reads, rule_tables), _resolve_view_column(right, reads, rule_tables))
        for left, right in equalities
    ]
    validly_joined = {
        (left.source, right.source)
        for left, right in equalities
        if _list_references(left.origin, rules) & _list_references(right.origin, rules)
    }
    for (own, other), rule in product(equalities, rules):
        if own.origin.table.name != rule.table.name or (own.source, other.source) in validly_joined:
            continue
        sources = {own.source, other.source}
        joined_sources = _list_joined_sources(context, sources)
        is_only_join = bool(joined_sources) and all(left.source in sources for left, _ in equalities)
        if fix := _describe_fix(context, reads, rule, (own, other), is_only_join):
            columns = [context.qualify_column(operand.source, operand.name) for operand in (own, other)]
            yield Note(f"{rule.quotation}, and this query joins {' to '.join(columns)}. {fix}", joined_sources)


def _list_joined_sources(context: HintContext, sources: set[FromItem]) -> tuple[FromItem, ...]:
    """Return the later of two `sources` if one FROM clause joins them. Other checks of that join have it as cause."""
    return tuple(
        join.source
        for select in context.selects
        for join in select.joins
        if any({pair.earlier_source, join.source} == sources for pair in join.column_pairs)
    )


def _resolve_view_column(operand: Operand, reads: Sequence[TableRead], rule_tables: set[TableName]) -> Operand:
    """Return `operand` with its origin in one of `rule_tables`, if it is a view's column that selects from one."""
    origin = operand.origin
    for read in reads:
        sources = [level.source for level in read.levels]
        if read.table.name in rule_tables and origin.source in sources:
            node = read.inline_source_column(origin.column.name, sources.index(origin.source)).unnest()
            if isinstance(node, exp.Column) and not node.table and (column := read.table.get_column(node.name)):
                return operand._replace(origin=ColumnOrigin(origin.source, read.table, column))
    return operand


def _list_references(origin: ColumnOrigin, rules: Sequence[JoinRule]) -> set[ColumnKey]:
    """Return the column itself, and those that it references by a rule or, if it has none, by a foreign key."""
    table, name = origin.table, origin.column.name
    references = {
        (target.name, column.name)
        for rule in rules
        if (rule.table.name, rule.column.name) == (table.name, name)
        for target, column in rule.targets
    } or {
        (key.target, target_name)
        for key in table.foreign_keys
        for column_name, target_name in zip(key.columns, key.target_columns, strict=False)
        if column_name == name
    }
    return {(table.name, name), *references}


def _describe_fix(
    context: HintContext, reads: Sequence[TableRead], rule: JoinRule, equality: Equality, is_only_join: bool
) -> str | None:
    """Return the fix if `equality`, whose first operand is in the rule's table, violates the rule."""
    own, other = equality
    is_rule_column = own.origin.column.name == rule.column.name
    target_column = next((column for table, column in rule.targets if table.name == other.origin.table.name), None)
    own_sql = _format_sibling_column(context, reads, own, rule.column)
    if not target_column:
        if not is_rule_column or not _identifies_other_entity(other.origin, rule):
            return None
        table, column = rule.targets[0]
        table_sql = context.get_scopes().catalog.format_table_name(table.name)
        return f"Join {table_sql} on {own_sql} = {table_sql}.{context.identifier_rules.quote_name(column.name)}"
    if is_rule_column:
        is_wrong = True
    elif own.origin.table is other.origin.table:
        is_wrong = False
    elif other.origin.column.name == target_column.name:
        is_wrong = not _may_reference(context, own.origin, other.origin.table)
    else:  # Other equalities between the two tables, such as of their countries, may only refine a longer join.
        is_wrong = is_only_join
    target_sql = _format_sibling_column(context, reads, other, target_column)
    return f"Join on {own_sql} = {target_sql}" if is_wrong else None


def _may_reference(context: HintContext, origin: ColumnOrigin, target: Table) -> bool:
    """Return whether the column may be a second reference to `target`, such as the seller beside the buyer."""
    join_keys = get_cached_join_keys(context.database, context.get_scopes().catalog)
    targets = {key.target for key in join_keys.get_outgoing(origin.table.name) if key.columns == (origin.column.name,)}
    return target.name in targets if targets else not _is_own_key(origin)


def _identifies_other_entity(origin: ColumnOrigin, rule: JoinRule) -> bool:
    """Return whether the column is a key of something else. An unknown column may reference the rule's target too."""
    table, name = origin.table, origin.column.name
    if any(name in key.columns for key in table.foreign_keys):
        return True
    if table.definition:  # a view may select from the target
        return False
    target_words = {word for target, _ in rule.targets for word in extract_terms(target.name.name)}
    is_named_after_target = name.lower() == rule.column.name.lower() or not target_words.isdisjoint(extract_terms(name))
    return not is_named_after_target and _is_own_key(origin)


def _is_own_key(origin: ColumnOrigin) -> bool:
    return (origin.column.name,) in origin.table.unique_keys or origin.column.name.lower() == "id"


def _format_sibling_column(context: HintContext, reads: Sequence[TableRead], operand: Operand, column: Column) -> str:
    """Return the SQL for another column of the operand's table, by its name in a subquery or view that renames it."""
    names = (
        read.find_source_column(column.name, depth)
        for read in reads
        for depth, level in enumerate(read.levels)
        if level.source is operand.source and read.table is operand.origin.table
    )
    return context.qualify_column(operand.source, next(filter(None, names), column.name))
