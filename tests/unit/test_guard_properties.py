"""Seeded property tests: the guard raises only PolicyError, and finds forbidden calls at any nesting."""

import random
import sqlite3
from contextlib import closing, suppress

import pytest

from dbmcp.engines.mysql.dialect import guard_rules as mysql
from dbmcp.engines.postgres.dialect import guard_rules as postgres
from dbmcp.engines.sqlite.dialect import guard_rules as sqlite
from dbmcp.errors import PolicyError
from dbmcp.guard import Policy, StatementEffect, parse_sql, validate_statements
from dbmcp.guard.hiding import HidePattern, HidePolicy
from dbmcp.model.catalog import Catalog, Column, Table, TableName
from dbmcp.model.identifiers import IdentifierRules
from dbmcp.model.rows import TypeCategory

FORBIDDEN_FUNCTION_BY_RULES = {
    postgres.GUARD_RULES: "pg_read_file",
    mysql.GUARD_RULES: "load_file",
    sqlite.GUARD_RULES: "load_extension",
}
for_every_dialect = pytest.mark.parametrize(
    "rules", FORBIDDEN_FUNCTION_BY_RULES, ids=lambda rules: rules.sqlglot_dialect
)
SQL_WORDS = """SELECT FROM WHERE WITH AS TABLE VALUES LIMIT UNION JOIN USING ON IN INSERT INTO UPDATE OR SET DELETE
    CREATE ALTER VIEW EXPLAIN SHOW PRAGMA CASE END ROW t t a b . . , , ( ( ) )
    [ ] * % : :a :: ; = <#> 1 'x' '' "y" é""".split()


@for_every_dialect
def test_random_text_is_accepted_or_raises_policy_error(rules):
    rng = random.Random(1)
    table = Table(TableName("", "s", "t"), columns=[Column(name, "int", TypeCategory.INTEGER) for name in "ab"])
    catalog = Catalog(IdentifierRules(rules.sqlglot_dialect, frozenset()), {table.name: table}, [("", "s")], "any")
    policies = [
        Policy(frozenset(StatementEffect)),
        Policy(frozenset(StatementEffect), hide_policy=HidePolicy([HidePattern("hide", "t.b")], catalog, rules)),
    ]
    prefixes = [
        "",
        "SELECT",
        "SELECT a FROM t",
        "SELECT a FROM",
        "DELETE FROM t WHERE",
        "ALTER TABLE",
        "CREATE VIEW a AS",
    ]
    accepted_count = 0
    for _ in range(4000):
        sql = " ".join([rng.choice(prefixes), *rng.choices(SQL_WORDS, k=rng.randint(0, 6))])
        with suppress(PolicyError):
            for statement in validate_statements(parse_sql(sql, rules), rng.choice(policies), {"a": 1}):
                assert statement.text in sql
                assert len(statement.build_sql_fragments(5)) == len(statement.bound_values) + 1
                accepted_count += 1
    assert accepted_count > 200


@for_every_dialect
def test_forbidden_call_is_refused_in_any_enclosing_expression(rules):
    rng = random.Random(2)
    wrappers = [
        "lower({})",
        "(SELECT {})",
        "CASE WHEN a THEN {} END",
        "(WITH w AS (SELECT {} AS x) SELECT x FROM w)",
        "(SELECT 1 FROM t ORDER BY {})",
        "date_trunc({}, a)",
        "sum(a) OVER (PARTITION BY {})",
    ]
    for _ in range(200):
        name = "".join(rng.choice([char, char.upper()]) for char in FORBIDDEN_FUNCTION_BY_RULES[rules])
        allowed_sql = "abs(1)"
        forbidden_sql = name + rng.choice(["", " ", "/* */", "-- a\n"]) + "('x')"
        for wrapper in rng.choices(wrappers, k=rng.randint(0, 4)):
            allowed_sql = wrapper.format(allowed_sql)
            forbidden_sql = wrapper.format(forbidden_sql)
        assert validate_statements(parse_sql(f"SELECT {allowed_sql}", rules), Policy())
        with pytest.raises(PolicyError, match="files"):
            validate_statements(parse_sql(f"SELECT {forbidden_sql}", rules), Policy())


def test_tree_contains_every_table_that_sqlite_reads():
    """SQLite's authorizer is the oracle, for random edits of queries that need error recovery."""
    rng = random.Random(3)
    queries = [
        "SELECT CAST ( a AS UNSIGNED BIG INT ) , ( SELECT b FROM u ) FROM t , v ON c IN w WHERE like IS NOT 1",
        "WITH q AS ( SELECT glob FROM t ) SELECT 1 FROM q LEFT NATURAL JOIN ( u , v ON 1 ) LIMIT ( SELECT 1 FROM w )",
    ]
    words = "t u v w , FROM JOIN IN AS ON with for lateral like cross window offset values only NOT main.t 'u'".split()
    read_tables = set()
    checked_count = 0

    def record_read(action, table, *_):
        if action == sqlite3.SQLITE_READ:
            read_tables.add(table)
        return sqlite3.SQLITE_OK

    with closing(sqlite3.connect(":memory:", cached_statements=0)) as connection:
        connection.executescript(
            "CREATE TABLE t (a, like, glob); CREATE TABLE u (b); CREATE TABLE v (c); CREATE TABLE w (d);"
            "CREATE TABLE lateral (e); CREATE TABLE with (f); CREATE TABLE only (g); CREATE TABLE for (h)"
        )
        connection.set_authorizer(record_read)
        for _ in range(6000):
            tokens = rng.choice(queries).split()
            for _ in range(rng.randint(1, 2)):
                index = rng.randrange(len(tokens))
                tokens[index : index + rng.randint(0, 1)] = rng.choices(words, k=rng.randint(0, 2))
            sql = " ".join(tokens)
            read_tables.clear()
            with suppress(sqlite3.Error, PolicyError):
                connection.execute(sql)
                parsed_tables = parse_sql(sql, sqlite.GUARD_RULES).statements[0].tables
                assert read_tables <= {table.name for table in parsed_tables}, sql
                checked_count += 1
    assert checked_count > 100
