"""Finds, before a statement runs, the side effects that statistics do not count or a rollback does not undo."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from dbmcp.engines.postgres.connection import Query
from dbmcp.engines.postgres.dialect.guard_rules import GUARD_RULES
from dbmcp.engines.postgres.values import FIRST_USER_OID
from dbmcp.guard import Statement
from dbmcp.guard.tokenizer import get_normalized_words, tokenize_sql

# Bodies are not parsed: each word may name a function or a table. A table leads to its triggers, its defaults, its
# rules, its partitions and the tables that cascade from it. The search starts only if some function matches $2.
_REACHABLE_CODE_SQL = rf"""
WITH RECURSIVE code (owner, source) AS (
    SELECT proname::text, concat(proconfig, ' ', coalesce(nullif(prosrc, ''), pg_catalog.pg_get_functiondef(oid)))
    FROM pg_catalog.pg_proc WHERE oid >= {FIRST_USER_OID} AND prokind IN ('f', 'p') AND probin IS NULL
), links (owner, source) AS (
    SELECT * FROM code
    UNION ALL SELECT relname, source FROM pg_catalog.pg_class c JOIN (
        SELECT tgrelid, tgfoid::regproc::text FROM pg_catalog.pg_trigger WHERE NOT tgisinternal AND tgenabled <> 'D'
        UNION ALL SELECT confrelid, conrelid::regclass::text FROM pg_catalog.pg_constraint
            WHERE confdeltype IN ('c', 'n', 'd') OR confupdtype IN ('c', 'n', 'd')
        UNION ALL SELECT inhparent, inhrelid::regclass::text FROM pg_catalog.pg_inherits
        UNION ALL SELECT objects.owner, d.refobjid::regproc::text FROM (
            SELECT tableoid, oid, adrelid FROM pg_catalog.pg_attrdef
            UNION ALL SELECT tableoid, oid, ev_class FROM pg_catalog.pg_rewrite) AS objects (class, oid, owner)
            JOIN pg_catalog.pg_depend d ON d.classid = objects.class AND d.objid = objects.oid
                AND d.refclassid = 'pg_catalog.pg_proc'::regclass
        UNION ALL SELECT ev_class, d.refobjid::regclass::text FROM pg_catalog.pg_rewrite r
            JOIN pg_catalog.pg_depend d ON d.classid = r.tableoid AND d.objid = r.oid
                AND d.refclassid = 'pg_catalog.pg_class'::regclass WHERE ev_class >= {FIRST_USER_OID}
    ) AS dependencies (owner, source) ON c.oid = dependencies.owner WHERE $3::boolean
), reached (source) AS (
    SELECT $1::text COLLATE "C" WHERE EXISTS (SELECT FROM code WHERE source ~* $2)
    UNION SELECT links.source COLLATE "C" FROM reached, regexp_split_to_table(lower(reached.source), '\W+') AS word
        JOIN links ON (regexp_match(lower(links.owner), '\w+'))[1] = word
)
SELECT (regexp_match(source, $2, 'i'))[1] FROM reached WHERE source <> $1 AND source ~* $2 LIMIT 1
"""
# `is_named` is false for the tables that only CASCADE reaches.
_AFFECTED_TABLES_SQL = """
WITH RECURSIVE edges (parent, child, is_partition) AS (
    SELECT inhparent, inhrelid, true FROM pg_catalog.pg_inherits
    UNION ALL SELECT confrelid, conrelid, false FROM pg_catalog.pg_constraint WHERE contype = 'f' AND $2::boolean
), reached (oid, is_named) AS (
    SELECT pg_catalog.to_regclass(name)::oid, true FROM unnest($1::text[]) AS name
    UNION SELECT child, is_named AND is_partition FROM reached JOIN edges ON parent = reached.oid
)
SELECT c.oid, c.oid::regclass, relname, relkind, bool_or(is_named)
FROM reached JOIN pg_catalog.pg_class c USING (oid) GROUP BY c.oid, relname, relkind
"""
# PostgreSQL regular expressions for function bodies: `dblink_exec(...)`, `SET track_counts = off`, `setval(...)`.
_UNCOUNTED_EFFECT_ALTERNATIVES = r"dblink(?:_exec|_send_query)?(?=\s*\()|track_counts"
UNCOUNTED_EFFECT = rf"\m({_UNCOUNTED_EFFECT_ALTERNATIVES})"
UNCOUNTED_EFFECT_OR_SETVAL = rf"\m({_UNCOUNTED_EFFECT_ALTERNATIVES}|setval(?=\s*\())"
WRITE_STATEMENT = r"\m(insert|update|delete|merge|truncate|execute|dblink\w*)\M"

# `CREATE INDEX CONCURRENTLY ...`, `REINDEX TABLE CONCURRENTLY t`, `ALTER TABLE t DETACH PARTITION p CONCURRENTLY`
_NON_TRANSACTIONAL = re.compile(
    r"(?:CREATE (?:UNIQUE )?|DROP )INDEX CONCURRENTLY |REINDEX (?:\S+ )+?CONCURRENTLY "
    r"|ALTER TABLE .* DETACH PARTITION .* CONCURRENTLY$"
)
_KEYWORDS_BEFORE_TARGET = frozenset(
    "INSERT MERGE INTO UPDATE DELETE FROM TRUNCATE ALTER TABLE REFRESH MATERIALIZED VIEW IF EXISTS ONLY".split()
)


class StatementHead(NamedTuple):
    """A statement's first keyword and target tables."""

    verb: str
    targets: list[str]  # as written
    is_truncate_cascade: bool  # TRUNCATE … CASCADE
    is_non_transactional: bool


def parse_statement_head(sql: str) -> StatementHead:
    """Return the verb and targets of `sql`: `TRUNCATE a, s.b` has the targets `a` and `s.b`.

    It reads tokens, because sqlglot parses only some DDL statements.
    """
    tokens = tokenize_sql(sql, GUARD_RULES)
    words = get_normalized_words(tokens)
    targets: list[str] = []
    expects_name = words[0] in _KEYWORDS_BEFORE_TARGET
    for index, (word, token) in enumerate(zip(words, tokens, strict=True)):
        is_qualified = bool(targets) and words[index - 1] == "."
        token_text = sql[token.start : token.end + 1]
        if is_qualified:
            targets[-1] += f".{token_text}"
        elif expects_name and (word not in _KEYWORDS_BEFORE_TARGET or words[index + 1 : index + 2] == ["."]):
            targets.append(token_text)
            expects_name = False
        elif word == "," and words[0] == "TRUNCATE":
            expects_name = True
        elif not expects_name and word not in (".", "*"):
            break
    is_truncate_cascade = words[0] == "TRUNCATE" and words[-1] == "CASCADE"
    return StatementHead(words[0], targets, is_truncate_cascade, bool(_NON_TRANSACTIONAL.match(" ".join(words))))


def build_function_body_search_query(statement: Statement, pattern: str, follow_table_dependencies: bool) -> Query:
    """Return a query for group 1 of `pattern` in the body of any function that `statement` may call."""
    return Query(_REACHABLE_CODE_SQL, [statement.text, pattern, follow_table_dependencies])


def build_affected_tables_query(targets: Sequence[str], is_truncate_cascade: bool) -> Query:
    """Return a query for the OID, SQL name, name, relkind and `is_named` of each table that `targets` affect."""
    return Query(_AFFECTED_TABLES_SQL, [targets, is_truncate_cascade])
