"""Validates the rules and SQL examples of the notes against the guard, the catalog and the database."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakKeyDictionary

from sqlglot import exp

from dbmcp.analysis.knowledge.index import Knowledge
from dbmcp.analysis.knowledge.subjects import get_enclosing_table
from dbmcp.analysis.name_resolution import find_column_by_name, find_similar_names, resolve_table
from dbmcp.analysis.row_source import RowSource, resolve_row_source
from dbmcp.analysis.scopes import ScopeResolver, find_referenced_cte
from dbmcp.analysis.timeseries import sql_arguments
from dbmcp.analysis.timeseries.sql_arguments import SqlFragment
from dbmcp.database import Database
from dbmcp.deadline import enforce_timeout, get_remaining_seconds
from dbmcp.errors import CallTimeoutError, PolicyError, RequestError
from dbmcp.guard import Statement
from dbmcp.model.catalog import Catalog, Column, Table
from dbmcp.model.knowledge import Rule, RuleKey, Section, SqlExample
from dbmcp.render.text import collapse_whitespace, truncate_to_length

SERVING_TIMEOUT_SECONDS = 1.0
MAX_REASON_LENGTH = 200


class Validation(NamedTuple):
    """What a rule refers to, or why a rule or an example is stale."""

    stale_reason: str = ""  # empty if it is valid
    expression: SqlFragment | None = None  # of `filter`, `value` and `time_column`
    source: RowSource | None = None  # of `table`
    columns: tuple[tuple[Table, Column], ...] = ()  # of `per` and `joins`


_validations: WeakKeyDictionary[Knowledge, dict[tuple[Section, Rule | SqlExample], Validation]] = WeakKeyDictionary()


class RuleValidator:
    """Validates rules and examples, once for each Knowledge. No validation reads a table's rows."""

    def __init__(self, database: Database, knowledge: Knowledge, always_asks_database: bool = False) -> None:
        """Where reads are expensive, only the guard and the catalog decide, unless `always_asks_database` is set."""
        self._database = database
        self._catalog = knowledge.catalog
        self._asks_database = always_asks_database or database.dialect.has_cheap_reads
        self._cache = {} if always_asks_database else _validations.setdefault(knowledge, {})

    async def validate_item(self, section: Section, item: Rule | SqlExample) -> Validation:
        """Return the validation of a rule or an example of `section`. Raise DbmcpError only if there is no answer."""
        if (section, item) not in self._cache:
            try:
                if isinstance(item, Rule):
                    validation = await self._resolve_rule(section, item)
                else:
                    validation = await self._validate_example(item)
            except (RequestError, PolicyError) as error:
                reason = collapse_whitespace(error.args[0].partition("\n")[0]).removesuffix(".")
                validation = Validation(truncate_to_length(reason, MAX_REASON_LENGTH))
            self._cache[section, item] = validation
        return self._cache[section, item]

    async def _resolve_rule(self, section: Section, rule: Rule) -> Validation:
        catalog = self._catalog
        if rule.key is RuleKey.TABLE:
            return Validation(source=await resolve_row_source(self._database, catalog, rule.value))
        source = await self._resolve_subject(section)
        match rule.key:
            case RuleKey.INSTEAD:
                if not (section.column and find_column_by_name(source.table, rule.value)):
                    _require_table_or_column(catalog, rule.value)
                return Validation()
            case RuleKey.PER | RuleKey.JOINS if not section.column:
                raise RequestError(f"{rule.key} belongs under a heading that names a column, such as orders.total.")
            case RuleKey.PER:
                names = [rule.value] if find_column_by_name(source.table, rule.value) else rule.value.split(",")
                return Validation(columns=tuple((source.table, _resolve_column(source, name)) for name in names))
            case RuleKey.JOINS:
                return Validation(columns=tuple(resolve_join_targets(catalog, rule.value)))
            case _:
                return Validation(expression=await self._validate_expression(source, rule))

    async def _resolve_subject(self, section: Section) -> RowSource:
        """Return the table whose columns the rules of `section` use. Raise RequestError if there is none."""
        for rule in section.get_rules(RuleKey.TABLE):
            validation = await self.validate_item(section, rule)
            if not validation.source:
                raise RequestError(f"its table rule, on line {rule.location.line}, is stale.")
            return validation.source
        if not (table := section.table or get_enclosing_table(section)):
            raise RequestError(f"its heading, {section.subject}, names no table or column, and it has no table rule.")
        return _build_table_source(self._catalog, table)

    async def _validate_expression(self, source: RowSource, rule: Rule) -> SqlFragment:
        dialect = self._database.dialect
        arguments = (rule.value, source.table, dialect.identifier_rules, dialect.guard_rules)
        if rule.key is RuleKey.FILTER:
            fragment = sql_arguments.parse_where_argument(*arguments)
            sql = f"SELECT 1 FROM {source.from_sql} WHERE {fragment.sql} LIMIT 0"
        elif rule.key is RuleKey.VALUE:
            fragment = sql_arguments.parse_value_argument(*arguments).fragment
            sql = f"SELECT {fragment.sql} FROM {source.from_sql} WHERE 1 = 0"
        else:
            column = _find_column(source, rule.value)
            text = dialect.identifier_rules.quote_name(column.name) if column else rule.value
            fragment = sql_arguments.parse_single_expression("time_column", text, dialect.guard_rules)
            sql = f"SELECT {fragment.sql} FROM {source.from_sql} LIMIT 0"
        statement = await self._database.validate_single_statement(sql)
        self._require_known_names(statement, is_filter=rule.key is RuleKey.FILTER)
        if self._asks_database:
            await self._database.run_statement(statement, 1)
        return fragment

    async def _validate_example(self, example: SqlExample) -> Validation:
        for statement in await self._database.validate_sql(example.sql):
            if statement.is_query and self._asks_database:
                await self._database.explain_statement(statement)
            elif statement.is_query:
                for reference in statement.tree.find_all(exp.Table):
                    if reference.name and not reference.db and not find_referenced_cte(reference):
                        resolve_table(self._catalog, reference.name)
        return Validation()

    def _require_known_names(self, statement: Statement, is_filter: bool) -> None:
        """Raise RequestError for an unknown column, or for a masked one whose pseudonyms a filter would test."""
        scopes = ScopeResolver(self._catalog)
        item = scopes.get_from_items(statement.tree)[0]
        for node in statement.tree.find_all(exp.Column):
            if node.parent_select is not statement.tree or not item.table:
                continue
            if node.table and node.table.lower() != item.alias.lower():
                raise RequestError(f"{node.table} is not its table, {item.alias}.")
            column = _resolve_column(_build_table_source(self._catalog, item.table), node.name)
            if is_filter and column.is_masked and not isinstance(node.parent, exp.Is):
                raise RequestError(f"{column.name} is masked, so the condition would test its pseudonyms.")


async def find_stale_rules(
    database: Database, knowledge: Knowledge, sections: Iterable[Section]
) -> dict[Rule | SqlExample, str]:
    """Return the reason for each stale rule and example of `sections`, as far as SERVING_TIMEOUT_SECONDS allows."""
    validator = RuleValidator(database, knowledge)
    reasons: dict[Rule | SqlExample, str] = {}
    with suppress(CallTimeoutError):
        async with enforce_timeout(min(SERVING_TIMEOUT_SECONDS, get_remaining_seconds() / 4)):
            for section in sections:
                for item in list_rules_and_examples(section):
                    if reason := (await validator.validate_item(section, item)).stale_reason:
                        reasons[item] = reason
    return reasons


def list_rules_and_examples(section: Section) -> list[Rule | SqlExample]:
    """Return everything in `section` that can be stale."""
    return [*section.rules, *section.examples]


def format_stale_note(item: Rule | SqlExample, reason: str) -> str:
    """Return the note for a rule or an example that is skipped."""
    kind = f"{item.key} rule" if isinstance(item, Rule) else "SQL example"
    return f"skipped the stale {kind} at {item.location}: {reason}"


def resolve_join_targets(catalog: Catalog, text: str) -> list[tuple[Table, Column]]:
    """Return the columns that `users.id, staff.id` names. Raise RequestError if one is unknown."""
    return [_resolve_qualified_column(catalog, name) for name in text.split(",")]


def _resolve_qualified_column(catalog: Catalog, text: str) -> tuple[Table, Column]:
    table_name, dot, column_name = text.strip().rpartition(".")
    if not dot:
        raise RequestError(f"{column_name} is not of the form table.column.")
    table = resolve_table(catalog, table_name)
    return table, _resolve_column(_build_table_source(catalog, table), column_name)


def _require_table_or_column(catalog: Catalog, text: str) -> None:
    with suppress(RequestError):
        _resolve_qualified_column(catalog, text)
        return
    for name in text.split(","):
        resolve_table(catalog, name)


def _find_column(source: RowSource, name: str) -> Column | None:
    unqualified_name = name.removeprefix(f"{source.label}.")
    return find_column_by_name(source.table, name) or find_column_by_name(source.table, unqualified_name)


def _resolve_column(source: RowSource, name: str) -> Column:
    """Return the column `name` or `table.name`. Unlike `resolve_column`, the error lists only similar columns."""
    name = name.strip()
    table = source.table
    if column := _find_column(source, name):
        return column
    similar_names = find_similar_names(name, (column.name for column in table.columns))
    suggestion = f" (nearest: {', '.join(similar_names)})" if similar_names else ""
    raise RequestError(f"{source.label} has no column {name}{suggestion}.")


def _build_table_source(catalog: Catalog, table: Table) -> RowSource:
    table_sql = catalog.format_table_name(table.name)
    return RowSource(table_sql, table_sql, table)
