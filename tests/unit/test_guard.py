"""The guard without a database: limits, statements, row limits, placeholders and effects."""

import logging
import subprocess
import sys

import pytest
import sqlglot
from sqlglot import exp

from dbmcp.dialect.guard_rules import GuardRules
from dbmcp.engines.mysql.dialect import guard_rules as mysql
from dbmcp.engines.postgres.dialect import guard_rules as postgres
from dbmcp.engines.sqlite.dialect import guard_rules as sqlite
from dbmcp.errors import PolicyError
from dbmcp.guard import FunctionTrust, Policy, StatementEffect, parse_sql, validate_statements

POSTGRES = postgres.GUARD_RULES
MYSQL = mysql.GUARD_RULES
SQLITE = sqlite.GUARD_RULES
for_every_dialect = pytest.mark.parametrize(
    "rules", [POSTGRES, MYSQL, SQLITE, GuardRules("trino")], ids=lambda rules: rules.sqlglot_dialect
)
ALL_EFFECTS = frozenset(StatementEffect)


def validate_sql(sql, rules=POSTGRES, parameters=None, **policy_fields):
    return validate_statements(parse_sql(sql, rules), Policy(**policy_fields), parameters)


def get_refusal_message(sql, rules=POSTGRES, parameters=None, **policy_fields):
    with pytest.raises(PolicyError) as error_info:
        validate_sql(sql, rules, parameters, **policy_fields)
    return str(error_info.value)


@for_every_dialect
def test_split_statements_preserve_original_text(rules):
    statements = validate_sql("\ufeff /* a */ select ';' ;;\n-- b\nSELECT  2 /* c */; SELECT 3 -- d", rules)
    assert [statement.text for statement in statements] == ["/* a */ select ';'", "-- b\nSELECT  2 /* c */", "SELECT 3"]
    assert all(isinstance(statement.tree, exp.Select) and statement.is_query for statement in statements)


def test_refusal_gives_statement_number_and_statement_count_is_limited():
    assert "statement 2" in get_refusal_message("SELECT 1; DELETE FROM t WHERE a")
    assert len(validate_sql("SELECT 1;" * 10)) == 10
    assert "at most 10" in get_refusal_message("SELECT 1;" * 11)


@pytest.mark.parametrize(
    ("sql", "expected_message"),
    [
        ("-- nothing", "empty"),
        ("SELECT a\nFROM t\nWHERE a = = 1", "line 3"),
        ("SELECT 'a", "column 8"),
        ("SELECT 1 /* a", "never closed"),
        ("SELECT\u00a01", "U+00A0"),
        ("SELECT '\0'", "U+0000"),
        ("SELECT '\ud800'", "U+D800"),
        ("\\d t", "schema tool"),
        ("DESCRIBE t", "schema tool"),
        ("SHOW TABLES", "schema tool"),
        ('"select 1"', "quoted text does not"),
        ("users", "Start with SELECT"),
        ("(DELETE FROM t WHERE a)", "Refused"),
    ],
)
def test_invalid_sql_error_explains_cause(sql, expected_message):
    assert expected_message in get_refusal_message(sql).encode().decode()


def test_sqlglot_logs_nothing(caplog):
    with caplog.at_level(logging.DEBUG):
        validate_sql("ALTER TABLE t ALTER a SET STATISTICS 5, CLUSTER ON i", allowed_effects=ALL_EFFECTS)
    assert not caplog.records


def test_large_statements_pass_up_to_character_limit():
    assert validate_sql("SELECT a FROM t WHERE a IN (" + "12345, " * 30_000 + "1)")
    assert validate_sql("SELECT 1 WHERE " + " OR ".join(["a = 1"] * 5_000))
    assert validate_sql(" UNION ALL ".join(["SELECT a FROM t"] * 2_000))
    assert validate_sql("SELECT CASE " + "WHEN a = 1 THEN 2 " * 3_000 + "END")
    assert validate_sql("SELECT " + "(SELECT " * 30 + "1" + ")" * 30)
    assert "limit is 250,000" in get_refusal_message("SELECT '" + "x" * 250_000 + "'")


@pytest.mark.parametrize(
    "repeated_sql",
    ["(", "NOT ", "- ", "CASE WHEN ", "a[", "f(", "a AT TIME ZONE ", "IF a AND ", "FROM a, ", "a JOIN b "],
)
def test_deeply_nested_statements_are_refused(repeated_sql):
    assert get_refusal_message("SELECT " + repeated_sql * 12_000 + "1")


@pytest.mark.parametrize("sql", ["SELECT " + "ARRAY[" * 60 + "1" + "]" * 60, "SELECT 1 FROM a " + "JOIN b " * 60])
def test_backtracking_is_bounded(sql):
    assert "too complex" in get_refusal_message(sql)


@pytest.mark.parametrize(
    ("sql", "expected_sql"),
    [
        ("SELECT a FROM t -- all", "SELECT a FROM t LIMIT 10"),
        ("SELECT a FROM t /* all */;", "SELECT a FROM t LIMIT 10 /* all */"),
        ("SELECT 1; SELECT a FROM t LIMIT 500", "SELECT a FROM t LIMIT 10"),
        ("SELECT a FROM t LIMIT 5", "SELECT a FROM t LIMIT 5"),
        ("SELECT a FROM t LIMIT ALL OFFSET 50", "SELECT a FROM t LIMIT 10 OFFSET 50"),
        ("SELECT a FROM t LIMIT 50, 60", "SELECT a FROM t LIMIT 50, 10"),
        ("SELECT a FROM t FETCH FIRST 50 ROWS ONLY", "SELECT a FROM t FETCH FIRST 10 ROWS ONLY"),
        ("SELECT * FROM (SELECT a FROM t LIMIT 50) x", "SELECT * FROM (SELECT a FROM t LIMIT 50) x LIMIT 10"),
        ("(SELECT 1) UNION (SELECT 2 LIMIT 50)", "(SELECT 1) UNION (SELECT 2 LIMIT 50) LIMIT 10"),
        ("TABLE t", "TABLE t LIMIT 10"),
        ("(SELECT a FROM t LIMIT 50)", None),
        ("SELECT a FROM t LIMIT 50 + 1", None),
        ("SELECT a FROM t LIMIT 55 % 20", None),
        ("SELECT a FROM t ORDER BY a FETCH FIRST 5 ROWS WITH TIES", None),
        ("SELECT 1 UNION VALUES (2)", None),
        ("EXPLAIN SELECT a FROM t", None),
        ("SHOW ALL", None),
    ],
)
def test_row_limit_is_added_or_lowered_where_supported(sql, expected_sql):
    statement = validate_sql(sql)[-1]
    assert statement.build_sql_fragments(10) == [expected_sql or sql]
    assert statement.supports_limit == bool(expected_sql)
    assert statement.build_sql_fragments() == [statement.text]


def test_placeholders_are_bound_outside_strings_comments_and_slices():
    sql = "SELECT a::int, b[1:n], ':x', ARRAY[:n], c[:n] /* :y */ FROM t WHERE d = :from LIMIT :n"
    (statement,) = validate_sql(sql, parameters={"n": 5, "from": "x"})
    assert "?".join(statement.build_sql_fragments(3)) == (
        "SELECT a::int, b[1:n], ':x', ARRAY[?], c[?] /* :y */ FROM t WHERE d = ? LIMIT ?"
    )
    assert statement.bound_values == (5, 5, "x", 5)
    assert validate_sql("SELECT :a", parameters={"a": 1})[0].build_sql_fragments(3) == ["SELECT ", " LIMIT 3"]
    assert validate_sql("SELECT :a")[0].build_sql_fragments() == ["SELECT :a"]
    assert ":b" in get_refusal_message("SELECT :b", parameters={"a": 1})


def test_function_names_are_collected_from_tokens():
    sql = 'SELECT Now(), "Odd"(a), s.g(1), (a).h, t.i, j FROM s.t AS t (k) WHERE a IN (1) AND NOT (CAST(b AS int) > 1)'
    assert parse_sql(sql, POSTGRES).function_names == {"now", "odd", "g", "h", "i"}
    assert parse_sql("SELECT t.a, Lower(b) FROM t", MYSQL).function_names == {"lower"}


def test_volatile_function_is_refused_unless_allowlisted():
    volatile_functions = dict.fromkeys(["zap", "random"], FunctionTrust.VOLATILE)
    assert validate_sql(
        "SELECT random(), zap, own() FROM zap", function_trust=volatile_functions | {"own": FunctionTrust.USER_DEFINED}
    )
    for call in ("zap()", "s.ZAP(1)", "(1).zap", "t.zap", "(t).a.zap.b"):
        assert "allow_functions" in get_refusal_message(f"SELECT {call} FROM t", function_trust=volatile_functions)
        assert validate_sql(f"SELECT {call} FROM t", function_trust=volatile_functions, allow_functions=("S.Zap",))
    assert get_refusal_message("SELECT other.zap()", function_trust=volatile_functions, allow_functions=("s.zap",))


def test_unqualified_name_in_system_database_is_protected():
    assert validate_sql("SELECT * FROM user", mysql.build_guard_rules("shop"))
    assert "credentials" in get_refusal_message("SELECT * FROM user", mysql.build_guard_rules("mysql"))
    assert get_refusal_message("DELETE FROM db WHERE 1", mysql.build_guard_rules("mysql"), allowed_effects=ALL_EFFECTS)


@pytest.mark.parametrize(
    ("rules", "sql"),
    [
        (POSTGRES, "SELECT a <#> b, a <+> b, a <% b, c >>= d FROM t ORDER BY a USING >"),
        (POSTGRES, "SELECT a BETWEEN SYMMETRIC 1 AND 2, f(a := 1), json_query(a, '$' WITH WRAPPER) AS select FROM t"),
        (POSTGRES, "SELECT tablename, null_frac FROM pg_stats s JOIN pg_class c ON c.relname = s.tablename"),
        (MYSQL, "SELECT * FROM json_table(a, '$' COLUMNS (b int PATH '$.b' DEFAULT '1' ON EMPTY)) j"),
        (MYSQL, "WITH v AS (VALUES (1), (2)) SELECT t.1a, 0x41, _utf8mb4'a', @@version FROM v"),
        (MYSQL, "SELECT CAST(a AS UNSIGNED INT) FROM json_table(a, '$' COLUMNS (b int EXISTS PATH '$.b')) j"),
        (POSTGRES, "SELECT json_array(1, a ABSENT ON NULL) FROM t"),
        (SQLITE, "SELECT lımıt FROM t LIMIT 5 % 2 OFFSET 1"),
    ],
)
def test_reads_that_need_parser_workarounds_pass(rules, sql):
    assert validate_sql(sql, rules)[0].text == sql


@pytest.mark.parametrize(
    ("rules", "sql", "effect"),
    [
        (
            POSTGRES,
            "INSERT INTO t VALUES (nextval('s')) ON CONFLICT (a) DO UPDATE SET b = 1 RETURNING *",
            StatementEffect.WRITE,
        ),
        (
            POSTGRES,
            "WITH a AS (SELECT * FROM pg_class FOR UPDATE) DELETE FROM t WHERE b IN (TABLE a)",
            StatementEffect.WRITE,
        ),
        (
            POSTGRES,
            "MERGE INTO t USING u ON a = b WHEN MATCHED THEN UPDATE SET c = 1 WHEN NOT MATCHED THEN INSERT VALUES (1)",
            StatementEffect.WRITE,
        ),
        (MYSQL, "REPLACE INTO t VALUES (1)", StatementEffect.WRITE),
        (MYSQL, "UPDATE IGNORE t JOIN u ON a = b SET c = 1 WHERE d", StatementEffect.WRITE),
        (SQLITE, "UPDATE OR IGNORE t SET a = 1 WHERE b", StatementEffect.WRITE),
        (POSTGRES, "CREATE TABLE t (a int REFERENCES u (a) ON UPDATE CASCADE ON DELETE SET NULL)", StatementEffect.DDL),
        (POSTGRES, "CREATE MATERIALIZED VIEW v AS SELECT 1", StatementEffect.DDL),
        (POSTGRES, "COMMENT ON COLUMN t.a IS 'x'", StatementEffect.DDL),
        (POSTGRES, "DROP SCHEMA s", StatementEffect.DDL),
        (MYSQL, "CREATE TABLE t (engine varchar(9)) ENGINE = InnoDB", StatementEffect.DDL),
        (MYSQL, "TRUNCATE t", StatementEffect.DDL),
        (SQLITE, "CREATE VIRTUAL TABLE f USING fts5(a)", StatementEffect.DDL),
    ],
)
def test_each_effect_needs_its_own_setting(rules, sql, effect):
    (statement,) = validate_sql(sql, rules, allowed_effects=frozenset({effect}))
    assert (statement.effect, statement.is_query, statement.build_sql_fragments(5)) == (effect, False, [sql])
    setting = "allow_ddl" if effect is StatementEffect.DDL else "allow_writes"
    assert setting in get_refusal_message(sql, rules, allowed_effects=ALL_EFFECTS - {effect})


ALWAYS_REFUSED_STATEMENTS = {
    POSTGRES: """DELETE FROM t
        UPDATE t SET a = (SELECT 1 WHERE true)
        WITH d AS (DELETE FROM t WHERE a RETURNING 1) INSERT INTO u SELECT * FROM d
        CREATE TABLE u AS WITH d AS (DELETE FROM t WHERE a RETURNING 1) SELECT * FROM d
        CREATE TABLE u AS EXECUTE p
        CREATE TEMP TABLE u (a int)
        CREATE TABLE pg_temp.u (a int)
        CREATE VIEW v AS SELECT * FROM pg_settings
        CREATE TABLE u (a text DEFAULT pg_read_file('x'))
        CREATE SCHEMA s GRANT ALL ON t TO PUBLIC
        CREATE FUNCTION f() RETURNS int AS 'SELECT 1' LANGUAGE sql
        CREATE EXTENSION dblink
        CREATE FOREIGN TABLE f (a int) SERVER s
        ALTER TABLE f OPTIONS (SET filename 'x')
        ALTER TABLE t OWNER TO someone
        ALTER TABLE t DISABLE TRIGGER ALL
        ALTER TABLE t SET SCHEMA pg_catalog
        ALTER SYSTEM SET a = 1
        DROP DATABASE d
        CREATE ROLE r
        UPDATE pg_settings SET setting = '0' WHERE name = 'statement_timeout'
        INSERT INTO t SELECT setval('s', 1)
        SELECT 1 INTO u
        COPY t FROM 'x'
        COMMIT""",
    MYSQL: """UPDATE t JOIN u ON a = b SET c = 1
        UPDATE t, mysql.db SET a = 1 WHERE b
        UPDATE performance_schema.setup_consumers SET enabled = 'NO' WHERE 1
        UPDATE t SET a = (@v := 1) WHERE b
        INSERT INTO t SELECT load_file('x')
        CREATE TABLE u (a int) DATA DIRECTORY = '/x'
        CREATE TABLE u (a int) ENGINE = FEDERATED
        CREATE TABLE u (a int) ENGINE 'connect'
        CREATE TABLE u AS SELECT 1 INTO OUTFILE 'x'
        CREATE TEMPORARY TABLE u (a int)
        CREATE DEFINER = root VIEW v AS SELECT 1
        CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW SET @a = 1
        RENAME TABLE t TO mysql.t
        RENAME USER a TO b
        DROP SCHEMA d
        ANALYZE TABLE t
        SELECT 1 INTO OUTFILE 'x'
        SELECT NEXT VALUE FOR s
        MERGE INTO t USING u ON a = b WHEN MATCHED THEN UPDATE SET c = 1
        SET GLOBAL a = 1""",
    SQLITE: """DELETE FROM 'sqlite_master' WHERE 1
        CREATE TABLE temp.u (a)
        CREATE TABLE 'temp'.u (a)
        CREATE VIRTUAL TABLE u USING csv(filename='x')
        CREATE TRIGGER g AFTER INSERT ON t BEGIN DELETE FROM t WHERE 1; END
        PRAGMA writable_schema = ON
        SAVEPOINT a
        VACUUM""",
}


@pytest.mark.parametrize(
    ("rules", "sql"),
    [
        (rules, sql.strip())
        for rules in ALWAYS_REFUSED_STATEMENTS
        for sql in ALWAYS_REFUSED_STATEMENTS[rules].split("\n")
    ],
)
def test_forbidden_statements_are_refused_with_all_effects_allowed(rules, sql):
    assert "syntax error" not in get_refusal_message(sql, rules, allowed_effects=ALL_EFFECTS)


def test_importing_guard_does_not_load_sqlglot_optimizer():
    code = "import sys, dbmcp.guard; print('sqlglot.optimizer.qualify' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@pytest.mark.parametrize(
    ("rules", "sql"),
    [
        (POSTGRES, "SELECT a BETWEEN .5 AND 1, a::interval, CAST(a AS interval), a NOTNULL, interval '1 day' FROM t"),
        (
            POSTGRES,
            "SELECT a FROM t CROSS JOIN LATERAL f(a) FULL OUTER JOIN u ON a = ANY (b) LIMIT :limit OFFSET :offset",
        ),
        (MYSQL, "SELECT STRAIGHT_JOIN * FROM t USE INDEX FOR JOIN (i) GROUP BY a WITH ROLLUP"),
        (SQLITE, "WITH end AS (SELECT 1) SELECT a LIKE desc, a BETWEEN end AND 2 FROM t"),
        (SQLITE, "INSERT OR ROLLBACK INTO t DEFAULT VALUES RETURNING *"),
        (GuardRules("trino"), "SELECT * FROM (VALUES 1, 2) t (a)"),
    ],
)
def test_keywords_used_as_keywords_parse_unchanged(rules, sql):
    assert parse_sql(sql, rules).statements[0].tree == sqlglot.parse_one(sql, read=rules.sqlglot_dialect)


@pytest.mark.parametrize(
    ("rules", "sql"),
    [
        (MYSQL, "SELECT @a. FROM t"),
        (MYSQL, "SELECT CAST(1 AS CHAR(2) ASCII), @as FROM t"),
        (MYSQL, "SELECT CAST(1 AS CHAR(2) ASCII) FROM u offset USE INDEX (), t"),
        (POSTGRES, "SELECT collation for (a), v. as FROM t v"),
        (POSTGRES, "SELECT collation for (a) FROM u returning (a), t"),
        (SQLITE, "SELECT CAST(a AS b c d) FROM u JOIN v ON ~ fetch + 1, t"),
        (GuardRules("trino"), "SELECT * FROM u limit (a, b), t"),
    ],
)
def test_ambiguous_keyword_does_not_conceal_a_table(rules, sql):
    try:
        tables = parse_sql(sql, rules).statements[0].tables
    except PolicyError:
        return
    assert "t" in [table.name for table in tables]


def test_nested_structs_are_limited():
    assert "8 levels" in get_refusal_message("SELECT " + "struct(" * 30 + "1" + ")" * 30)
    assert validate_sql("SELECT " + "ROW(" * 8 + "1" + ")" * 8, GuardRules("trino"))


def test_keyword_used_as_a_name_is_an_unquoted_column():
    (column,) = parse_sql("SELECT Interval / 60 FROM t", POSTGRES).statements[0].tree.find_all(exp.Column)
    assert (column.name, column.this.quoted, column.this.meta["start"]) == ("Interval", False, 7)


def test_recovery_keeps_columns_and_leaves_other_expressions_intact():
    tree = parse_sql("SELECT collation for (t.a) AS c, sum(b) FROM t WHERE d = 1", POSTGRES).statements[0].tree
    assert {"t.a", "b", "d"} <= {column.sql() for column in tree.find_all(exp.Column)}
    assert tree.selects[0].alias == "c" and tree.find(exp.Sum) and isinstance(tree.args["where"].this, exp.EQ)


@pytest.mark.parametrize(
    ("rules", "sql", "reason"),
    [
        (POSTGRES, "SELECT collation for (pg_read_file('x'))", "server's files"),
        (POSTGRES, "SELECT collation for ((SELECT rolname FROM pg_authid))", "credentials"),
        (POSTGRES, "SELECT collation for (a) INTO u FROM t", "INTO"),
        (POSTGRES, "SELECT collation for (a) FROM t FOR UPDATE", "lock rows"),
        (POSTGRES, "WITH d AS (DELETE FROM t WHERE a RETURNING a) SELECT collation for (a) FROM d", "nested"),
        (POSTGRES, "WITH d AS (SELECT 1) DELETE FROM t WHERE collation for (a) = ''", "syntax error"),
        (MYSQL, "SELECT {fn load_file('x')}", "server's files"),
        (MYSQL, "SELECT {d '2020-01-01'}, @a := 1", "variable"),
    ],
)
def test_recovery_does_not_bypass_a_check(rules, sql, reason):
    assert reason in get_refusal_message(sql, rules)
