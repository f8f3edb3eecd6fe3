"""Redacts credentials in other sessions' SQL, which activity views and statement statistics expose.

SQL text that matches CREDENTIAL_PATTERN is truncated at its first quote. This happens inside a derived table, so no
expression or filter of the reading statement sees the rest.
"""

import re
from collections.abc import Mapping
from functools import partial

from sqlglot import exp

from dbmcp.dialect.guard_rules import CREDENTIAL_PATTERN, GuardRules, SessionSqlRules
from dbmcp.dialect.name_matching import normalize_identifier
from dbmcp.guard.derived_tables import TableReplacer
from dbmcp.guard.parsed_statement import ParsedStatement, StatementKind
from dbmcp.guard.statement import Substitution
from dbmcp.guard.table_references import ViewDefinitions, find_cte, refuse_ambiguous_table_names
from dbmcp.model.catalog import Catalog, Table
from dbmcp.model.rows import TypeCategory

type SessionSqlColumns = Mapping[str, bool]  # for each column of a relation, whether it may hold such SQL

# SHOW ENGINE INNODB STATUS starts each transaction and each section with dashes.
_REPORT_SECTION = r"(?s).+?(?=\n---|\Z)"


def find_session_sql_references(statement: ParsedStatement, rules: GuardRules) -> list[exp.Table]:
    """Return the references in `statement` to relations that show other sessions' SQL."""
    session_sql = rules.session_sql
    if session_sql is None or statement.kind is StatementKind.INSPECTION:
        return []
    return [table for table in statement.tables if _is_session_sql_relation(table, session_sql, rules.default_schema)]


def find_session_sql_views(
    statement: ParsedStatement, catalog: Catalog, rules: GuardRules
) -> dict[str, SessionSqlColumns]:
    """Return the columns of each user-defined view in `statement` that exposes other sessions' SQL.

    The keys come from `format_relation_name`. Any text column of such a view may hold that SQL.
    """
    definitions = ViewDefinitions(catalog)
    views: dict[str, SessionSqlColumns] = {}
    for reference in statement.tables:
        view = catalog.resolve_table(reference)
        if view and view.definition and _is_session_sql_view(view, definitions, rules):
            views[format_relation_name(reference, rules)] = {
                column.name: column.category is TypeCategory.TEXT for column in view.columns
            }
    return views


def build_session_sql_substitutions(
    statement: ParsedStatement, rules: GuardRules, columns_by_relation: Mapping[str, SessionSqlColumns]
) -> tuple[Substitution, ...]:
    """Return the substitutions that redact other sessions' SQL, or raise PolicyError where that is not possible."""
    session_sql = rules.session_sql
    if session_sql is None or statement.kind is StatementKind.INSPECTION:
        return ()
    if _may_reference_session_sql_relation(statement, session_sql, rules.default_schema):
        refuse_ambiguous_table_names(statement, rules, lambda name: normalize_identifier(name) in session_sql.relations)
    if not columns_by_relation:
        return ()
    replacer = TableReplacer(statement)
    for reference in statement.tables:
        columns = columns_by_relation.get(format_relation_name(reference, rules))
        is_cte = find_cte(reference, lambda cte_name, table_name: cte_name == table_name)
        # Outside a SELECT, a view is the target of a write or a schema change.
        is_in_query = reference.find_ancestor(exp.Query) is not None
        is_read = is_in_query or _is_session_sql_relation(reference, session_sql, rules.default_schema)
        if columns and is_read and not is_cte:
            replacer.replace_table(reference, partial(_build_select_list, columns, session_sql, rules.sqlglot_dialect))
    return replacer.get_substitutions()


def is_session_sql_inspection(statement: ParsedStatement, rules: GuardRules) -> bool:
    """Return whether `statement` is a SHOW statement whose rows need `redact_session_sql`."""
    if rules.session_sql is None or statement.kind is not StatementKind.INSPECTION:
        return False
    return bool(re.match(rules.session_sql.inspection_pattern, statement.normalized_text))


def format_relation_name(reference: exp.Table, rules: GuardRules) -> str:
    """Return the qualified name of `reference` as SQL, without its alias."""
    return ".".join(part.sql(rules.sqlglot_dialect) for part in reference.parts)


def redact_session_sql(report: str) -> str:
    """Return `report`, the output of a SHOW statement, redacted. A derived table cannot be used there."""
    return re.sub(_REPORT_SECTION, _redact_section, report)


def _redact_section(section: re.Match[str]) -> str:
    if re.search(CREDENTIAL_PATTERN, section[0], re.IGNORECASE):
        return re.sub(r"""(?s)['"].*""", "'***'", section[0])
    return section[0]


def _is_session_sql_view(view: Table, views: ViewDefinitions, rules: GuardRules) -> bool:
    for table in views.iter_referenced_tables([view]):
        definition = views.get_definition(table.name)
        if definition and find_session_sql_references(definition, rules):
            return True
    return False


def _may_reference_session_sql_relation(
    statement: ParsedStatement, session_sql: SessionSqlRules, default_schema: str
) -> bool:
    text = statement.normalized_text
    if text.isascii() and not session_sql.relations.may_occur_in(text.lower()):
        return False
    # Without one of the schemas, a name such as `session` is the application's own table.
    names = {default_schema, *(normalize_identifier(token.text) for token in statement.tokens)}
    return session_sql.schemas is None or not session_sql.schemas.isdisjoint(names)


def _is_session_sql_relation(reference: exp.Table, session_sql: SessionSqlRules, default_schema: str) -> bool:
    if not isinstance(reference.this, exp.Identifier):
        return False
    if normalize_identifier(reference.name) not in session_sql.relations:
        return False
    schema = normalize_identifier(reference.db) or default_schema
    return session_sql.schemas is None or schema in session_sql.schemas


def _build_select_list(columns: SessionSqlColumns, session_sql: SessionSqlRules, dialect: str, alias: str) -> list[str]:
    select_list = []
    for column, may_hold_sql in columns.items():
        quoted_name = exp.to_identifier(column, quoted=True).sql(dialect)
        value = f"{alias}.{quoted_name}"
        if may_hold_sql:
            value = f"{session_sql.build_redaction_sql(value)} AS {quoted_name}"
        select_list.append(value)
    return select_list
