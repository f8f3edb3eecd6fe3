"""Finds the tables that a statement may write through the views, triggers and routines that the account can read."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlglot import exp

from dbmcp.engines.mysql.session import Session, TextRow
from dbmcp.engines.mysql.writes.syntax import (
    WriteStatement,
    iter_qualified_names,
    iter_routine_calls,
    parse_write_statement,
    parse_writes_in_body,
    tokenize_sql,
)
from dbmcp.guard import Statement, StatementEffect

_TABLES_SQL = """SELECT table_schema, table_name, table_type = 'VIEW', engine,
        engine IN (SELECT engine FROM information_schema.engines WHERE transactions = 'NO')
    FROM information_schema.tables WHERE table_schema = %s AND table_name IN %s"""
_VIEW_DEFINITION_SQL = (
    "SELECT view_definition FROM information_schema.views WHERE table_schema = %s AND table_name = %s"
)
_TRIGGERS_SQL = """SELECT trigger_name, event_manipulation, action_statement FROM information_schema.triggers
    WHERE event_object_schema = %s AND event_object_table = %s"""
_ROUTINES_SQL = """SELECT routine_name, routine_type = 'FUNCTION', routine_definition FROM information_schema.routines
    WHERE routine_schema = %s AND routine_name IN %s"""
# `NEW.total` in a trigger body.
_NEW_ASSIGNMENT = re.compile(r"\bNEW`?\s*\.\s*(?:`([^`]+)`|([\w$]+))", re.IGNORECASE)
_NONDETERMINISTIC = re.compile(r"\b(?:RAND|RANDOM_BYTES|UUID\w*|SYS_GUID|SYSDATE|NEXTVAL)\s*\(|\bNEXT\s+VALUE\b", re.I)


class TableId(NamedTuple):
    """The schema and name of a table or view."""

    schema: str
    name: str


class BaseTable(NamedTuple):
    """A table and its storage engine."""

    id: TableId
    engine: str
    is_transactional: bool


class TableWrite(NamedTuple):
    """A write to one base table, by the statement itself or by a trigger or routine."""

    table: BaseTable
    write: WriteStatement
    alias: str  # set only if the statement itself names this table as its target
    is_nested: bool  # in a trigger or a routine
    updated_columns: frozenset[str] | None  # in lower case; None if they are unknown

    @property
    def deletes_rows(self) -> bool:
        return self.write.verb in ("DELETE", "REPLACE")


class StoredProgram(NamedTuple):
    """A trigger, procedure or function, with the write statements in its body."""

    body: str
    is_function: bool
    writes: list[WriteStatement]


@dataclass(slots=True)
class WriteEffects:
    """The writes that a statement may perform, and the views and routines that could not be analyzed."""

    write: WriteStatement | None  # the statement itself, unless it is a read or a schema change
    table_writes: list[TableWrite] = field(default_factory=list)
    programs: list[StoredProgram] = field(default_factory=list)
    view_definitions: list[str] = field(default_factory=list)  # of the views that are written
    unreadable_view: str = ""  # a written view whose definition the account cannot read
    unreadable_routine: str = ""
    is_deterministic: bool = True  # whether evaluating it twice selects the same rows, and changes nothing

    @property
    def targets(self) -> list[TableWrite]:
        """The writes of the statement itself, without those of triggers and routines."""
        return [write for write in self.table_writes if not write.is_nested]


def find_write_effects(session: Session, statement: Statement) -> WriteEffects:
    """Return the effects of `statement`, following views, triggers and routine calls recursively."""
    sql = session.build_statement_sql(statement)
    write = parse_write_statement(sql) if statement.effect is StatementEffect.WRITE else None
    effects = WriteEffects(write)
    collector = _EffectCollector(session, effects)
    schema = session.config.database
    if effects.write:
        for table in _find_target_tables(statement.tree, effects.write):
            collector.add_write(effects.write, [(table.db, table.name)], schema, table.alias_or_name, is_nested=False)
    collector.add_routine_calls(sql, schema, is_nested=False)
    # A view that is only read can call a function too.
    read_tables = [(table.db, table.name) for table in statement.tree.find_all(exp.Table) if table.name]
    collector.add_routine_calls_in_views(read_tables, schema)
    return effects


def _find_target_tables(tree: exp.Expr, write: WriteStatement) -> list[exp.Table]:
    """Return the table references in `tree` that `write` modifies, without those that it only reads."""
    if write.is_insert:
        return list(tree.this.find_all(exp.Table))[:1]
    tables = [table for table in tree.find_all(exp.Table) if table.name and not table.find_ancestor(exp.Select)]
    if write.verb == "UPDATE":
        # `UPDATE a JOIN b ... SET a.x = 1` modifies only `a`. An unqualified column may belong to any table.
        qualifiers = [column[-3].name.lower() if len(column) > 2 else "" for column, _ in write.assignments]
        return [table for table in tables if "" in qualifiers or table.alias_or_name.lower() in qualifiers]
    # `DELETE u FROM users u JOIN ...` and `DELETE FROM u USING users u JOIN ...` list their targets by alias.
    listed_targets = tree.args.get("tables") or []
    if not listed_targets and tree.args.get("using"):
        listed_targets = list(tree.this.find_all(exp.Table))
    aliases = {table.name.lower() for table in listed_targets}
    sources = [table for table in tables if not any(table is target for target in listed_targets)]
    return [table for table in sources if not listed_targets or table.alias_or_name.lower() in aliases]


class _EffectCollector:
    def __init__(self, session: Session, effects: WriteEffects) -> None:
        self._session = session
        self.effects = effects
        self._programs: dict[tuple[str, str, str], StoredProgram] = {}
        self._visited_views: set[TableId] = set()
        # A target is looked up both as a written table and as a read one.
        self._table_rows_cache: dict[tuple[str, frozenset[str]], list[TextRow]] = {}
        self._view_definition_cache: dict[TableId, str] = {}

    def add_write(
        self,
        write: WriteStatement,
        names: Iterable[tuple[str, str]],
        schema: str,
        alias: str = "",
        *,
        is_nested: bool,
        views: tuple[str, ...] = (),
    ) -> None:
        """Record `write` for each table in `names`, and follow the views and triggers that it reaches.

        `views` holds the definitions of the views through which `write` reaches `names`, outermost first.
        """
        for table, is_view in self._find_tables(names, schema):
            if not is_view:
                columns = _resolve_view_columns(write.updated_columns, views)
                trigger_columns = self._add_triggers(table.id, write)
                updated_columns = None if columns is None else frozenset(columns | trigger_columns)
                self.effects.table_writes.append(TableWrite(table, write, alias, is_nested, updated_columns))
            elif not (definition := self._read_view_definition(table.id)):
                self.effects.unreadable_view = table.id.name
            elif definition not in views:
                self.effects.view_definitions.append(definition)
                inner_names = iter_qualified_names(tokenize_sql(definition), include_subqueries=False)
                self.add_write(write, inner_names, table.id.schema, is_nested=is_nested, views=(*views, definition))

    def add_routine_calls(self, sql: str, schema: str, is_nested: bool) -> None:
        """Record the stored routines that `sql` calls, and whether the statement is still deterministic."""
        if not is_nested and _NONDETERMINISTIC.search(sql):
            self.effects.is_deterministic = False
        for routine_schema, names in _group_by_schema(iter_routine_calls(tokenize_sql(sql)), schema).items():
            for name, is_function, body in self._session.fetch_text_rows(_ROUTINES_SQL, routine_schema, names):
                self.effects.is_deterministic &= is_nested
                if not body:
                    self.effects.unreadable_routine = name
                self._add_stored_program((routine_schema, name, is_function), body, is_function == "1")

    def add_routine_calls_in_views(self, names: Iterable[tuple[str, str]], schema: str) -> None:
        """Record the stored routines that the views in `names` call, including those of nested views."""
        for table, is_view in self._find_tables(names, schema):
            if is_view and table.id not in self._visited_views:
                self._visited_views.add(table.id)
                definition = self._read_view_definition(table.id)
                self.add_routine_calls(definition, table.id.schema, is_nested=False)
                self.add_routine_calls_in_views(iter_qualified_names(tokenize_sql(definition)), table.id.schema)

    def _add_triggers(self, table: TableId, write: WriteStatement) -> set[str]:
        """Record the triggers of `table` that `write` fires. Return the columns that its UPDATE triggers may assign."""
        events = {"INSERT", "DELETE"} if write.verb == "REPLACE" else {write.verb}
        if write.assignments:
            events.add("UPDATE")
        columns: set[str] = set()
        for name, event, body in self._session.fetch_text_rows(_TRIGGERS_SQL, *table):
            if event in events:
                self._add_stored_program((table.schema, name, "trigger"), body, is_function=False)
            if event == "UPDATE" and event in events:
                columns |= _find_assigned_columns(body)
        return columns

    def _add_stored_program(self, key: tuple[str, str, str], body: str, is_function: bool) -> None:
        if key in self._programs:
            return
        schema = key[0]
        program = StoredProgram(body, is_function, parse_writes_in_body(body))
        self._programs[key] = program
        self.effects.programs.append(program)
        for write in program.writes:
            self.add_write(
                write, iter_qualified_names(write.table_tokens, include_subqueries=False), schema, is_nested=True
            )
        self.add_routine_calls(body, schema, is_nested=True)

    def _find_tables(self, names: Iterable[tuple[str, str]], schema: str) -> list[tuple[BaseTable, bool]]:
        """Return each existing table or view in `names`, paired with whether it is a view."""
        tables = []
        for table_schema, table_names in _group_by_schema(names, schema).items():
            cache_key = (table_schema, frozenset(table_names))
            if cache_key not in self._table_rows_cache:
                self._table_rows_cache[cache_key] = self._session.fetch_text_rows(
                    _TABLES_SQL, table_schema, table_names
                )
            for *table_id, is_view, engine, lacks_rollback in self._table_rows_cache[cache_key]:
                tables.append((BaseTable(TableId(*table_id), engine, lacks_rollback != "1"), is_view == "1"))
        return tables

    def _read_view_definition(self, view: TableId) -> str:
        if view not in self._view_definition_cache:
            rows = self._session.fetch_text_rows(_VIEW_DEFINITION_SQL, *view)
            self._view_definition_cache[view] = "".join(definition for (definition,) in rows)
        return self._view_definition_cache[view]


def find_view_columns(definition: str) -> list[tuple[str, str]]:
    """Return the lower-case name and alias of each plain column in a view's `definition`.

    The server stores such a column as `t`.`column` AS `alias`.
    """
    return re.findall(r"\.`([^`]+)` as `([^`]+)`", definition.lower())


def _resolve_view_columns(columns: set[str], views: Iterable[str]) -> set[str] | None:
    """Return the base table names of `columns` of the outermost view, or None if one cannot be resolved."""
    for definition in views:
        pairs = find_view_columns(definition)
        if not columns <= {alias for _, alias in pairs}:
            return None
        columns = {name for name, alias in pairs if alias in columns}
    return columns


def _find_assigned_columns(body: str) -> set[str]:
    """Return the columns that a trigger's `body` assigns, as in `SET NEW.a = 1, NEW.b := 2`."""
    columns = set()
    for match in _NEW_ASSIGNMENT.finditer(body):
        preceding_text = body[: match.start()].rstrip("` \t\r\n")
        following_text = body[match.end() :].lstrip()
        if preceding_text.upper().endswith(("SET", ",", "*/")) and following_text.startswith(("=", ":=")):
            columns.add((match[1] or match[2]).lower())
    return columns


def _group_by_schema(names: Iterable[tuple[str, str]], default_schema: str) -> dict[str, set[str]]:
    groups: dict[str, set[str]] = {}
    for schema, name in names:
        groups.setdefault(schema or default_schema, set()).add(name)
    return groups
