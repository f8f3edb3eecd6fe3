"""Generates schemas and statements for a differential test of `hide`.

Two databases get the same schema and differ only in hidden values, so every reply must be the same on both.
"""

import random
import re
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

from support.client import serve
from support.engines import open_temporary_database

MARKER = "zq7marker"
# PostgreSQL ignores everything after the 63rd byte of a name.
LONG_NAME = "n" * 63


@dataclass
class GeneratedSchema:
    users: str  # the table with hidden columns
    secret: str  # its hidden text column; `doors` has a visible one of the same name
    dialect: str
    is_partitioned: bool
    views: dict = field(default_factory=dict)

    @property
    def patterns(self):
        return [f"{self.users}.{self.secret}", f"{self.users}.salary", "vault"]

    def quote(self, name):
        return f"`{name}`" if self.dialect == "mysql" else f'"{name}"'


@dataclass
class Comparison:
    statement_count: int = 0
    success_count: int = 0
    leaks: list = field(default_factory=list)  # (schema, statement, first reply, second reply)


def generate_schema(rng, dialect):
    """Return a GeneratedSchema with random names and views."""
    users = rng.choice(["users", "users", "Members", LONG_NAME[:-1] + "t" if dialect == "postgres" else "user_list"])
    secret = rng.choice(["ssn", "ssn", "PinCode", LONG_NAME])
    schema = GeneratedSchema(users, secret, dialect, is_partitioned=dialect == "postgres" and rng.random() < 0.5)
    table, column = schema.quote(users), schema.quote(secret)
    definitions = [
        f"SELECT * FROM {table}",
        f"SELECT id, name FROM {table}",
        f"SELECT id, name, upper({column}) AS code FROM {table}",
        f"SELECT id, name FROM {table} WHERE salary > 2",
        f"SELECT d.id, u.salary AS code, d.{column} AS name FROM doors d JOIN {table} u ON u.id = d.id",
        f"SELECT id, (SELECT max(salary) FROM {table}) AS code, entry AS name FROM vault",
        f"SELECT id, name, salary + 1 AS code FROM {table} ORDER BY code DESC LIMIT 1",
    ]
    if dialect == "postgres":
        definitions.append(f"SELECT id, name, generate_series(1, salary) AS code FROM {table}")
    if dialect == "sqlite":
        definitions.append(f"SELECT id, name, max(salary) AS code FROM {table}")
    schema.views = {f"view{index}": sql for index, sql in enumerate(rng.sample(definitions, 4))}
    return schema


def build_database(db, schema, variant):
    """Create and fill `schema` in `db`. `variant` is 0 or 1, and selects the hidden values."""
    table, column = schema.quote(schema.users), schema.quote(schema.secret)
    partitioning = " PARTITION BY RANGE (salary)" if schema.is_partitioned else ""
    partitions = [
        f"CREATE TABLE low_paid PARTITION OF {table} FOR VALUES FROM (0) TO (3)",
        f"CREATE TABLE high_paid PARTITION OF {table} DEFAULT",
    ]
    first, second = [((f"{MARKER}a", 1), (f"{MARKER}b", 4)), ((f"{MARKER}dd", 5), (f"{MARKER}ca", 2))][variant]
    db.run(
        f"CREATE TABLE {table} (id int, name varchar(40), {column} varchar(40), salary int){partitioning}",
        *(partitions if schema.is_partitioned else []),
        f"CREATE TABLE doors (id int, {column} varchar(40))",
        "CREATE TABLE vault (id int, entry varchar(40))",
        f"INSERT INTO {table} VALUES (1, 'Ada', '{first[0]}', {first[1]}), (2, 'Bo', '{second[0]}', {second[1]})",
        f"INSERT INTO doors VALUES (1, 'open'), (2, '{MARKER[:3]}a')",
        f"INSERT INTO vault VALUES (1, '{first[0]}')",
        *(f"CREATE VIEW {name} AS {sql}" for name, sql in schema.views.items()),
    )


class StatementGenerator:
    """Generates queries whose names are chosen regardless of scope, so that every kind of name resolution occurs."""

    def __init__(self, rng, schema):
        self.rng = rng
        self.schema = schema
        self.is_postgres = schema.dialect == "postgres"

    def generate_statement(self):
        template = self.rng.choice([self._generate_query] * 4 + [self._generate_shadowing_query])
        return template(2)

    def _choose_spelling(self, name):
        spellings = [self.schema.quote(name)] * 14 + [name, name.upper()]
        if len(name) == len(LONG_NAME):
            spellings += [f"{name}_suffix"] * 2
        return self.rng.choice(spellings)

    def _generate_value(self, depth):
        rng = self.rng
        if depth and rng.random() < 0.2:
            return f"(SELECT max({self._generate_value(0)}) FROM {self._generate_source(depth - 1)})"
        names = ["id"] * 14 + ["name"] * 5 + [self._choose_spelling(self.schema.secret)] * 3 + ["salary", "code"]
        names += ["u", "u", "tableoid::regclass"] if self.is_postgres else ["rowid", "_rowid"]
        value = rng.choice([""] * 7 + ["u."] * 6 + ["d."]) + rng.choice(names)
        wrappers = ["{}"] * 6 + ["coalesce({}, NULL)", "+{}", "CAST({} AS char(20))"]
        return rng.choice(wrappers + (["to_jsonb({})"] if self.is_postgres else [])).format(value)

    def _generate_table_name(self):
        partitions = ["low_paid"] if self.schema.is_partitioned else []
        users = self._choose_spelling(self.schema.users)
        return self.rng.choice([users] * 14 + ["doors"] * 4 + ["vault", *self.schema.views, *partitions])

    def _generate_source(self, depth, alias="u"):
        rng = self.rng
        if depth and rng.random() < 0.25:
            lateral = rng.choice(["", "LATERAL "]) if self.schema.dialect != "sqlite" else ""
            return f"{lateral}({self._generate_query(depth - 1)}) {alias}"
        aliases = [f" {alias}"] * 12 + ["", f" AS {alias} (id, a, name)" if self.is_postgres else ""]
        return self._generate_table_name() + rng.choice(aliases)

    def _generate_query(self, depth):
        rng, secret = self.rng, self._choose_spelling(self.schema.secret)
        item = self._generate_value(depth) + rng.choice(["", "", "", f" AS {secret}", " AS u", " AS salary"])
        select_list = rng.choice([item] * 5 + ["*", "u.*", "count(*)"])
        sql = f"SELECT {select_list} FROM {self._generate_source(depth)}"
        joins = [""] * 7 + [", {}", " NATURAL JOIN {}", " JOIN {} USING (id)", " JOIN {} ON {} IS NOT NULL"]
        sql += rng.choice(joins).format(self._generate_source(depth, "d"), self._generate_value(0))
        clauses = [""] * 4 + [" WHERE {} > '2'", " WHERE {} LIKE '%a'", " HAVING {} > '2'"]
        # The other columns break ties, so the first row does not depend on the order of storage.
        clauses += [" ORDER BY {}, 1 LIMIT 1"] if select_list == item else []
        sql += rng.choice(clauses).format(self._generate_value(depth))
        if depth and rng.random() < 0.12:
            name = rng.choice([self._generate_table_name(), "d"])
            sql = f"WITH {name} AS ({self._generate_query(depth - 1)}) {sql}"
        return sql

    def _generate_shadowing_query(self, depth):
        """Return a query that defines a hidden name again, in a scope that the engine may or may not resolve it to."""
        rng, table = self.rng, self._generate_table_name()
        name = rng.choice([self._choose_spelling(self.schema.secret), "salary", "u"])
        value = rng.choice([name, name, f"+{name}", f"to_jsonb({name})" if self.is_postgres else name])
        return rng.choice(
            [
                f"SELECT j FROM {table} u, to_jsonb({name}) j, (SELECT 1 AS {name}) x",
                f"SELECT y.v FROM {table} u, LATERAL (SELECT {value} AS v) y, (SELECT 1 AS {name}) x",
                f"SELECT name, 0 AS {name} FROM {table} u ORDER BY {value}, 1 LIMIT 1",
                f"SELECT (SELECT max(x.v) FROM doors d, (SELECT {value} AS v) x) FROM {table} u",
                f"WITH c AS (SELECT {value} AS v) SELECT (SELECT v FROM c) FROM {table} u",
                f"WITH b AS (SELECT 1 AS {name}) SELECT (WITH RECURSIVE a AS (SELECT {value} AS v FROM b), "
                f"b AS (SELECT 1 AS z) SELECT v FROM a) FROM {table} u",
                f"SELECT name, {self._generate_value(depth)} FROM {table} u",
            ]
        )


async def compare_databases(engine, seed, statement_count):
    """Run generated statements and `profile` on two variants of one generated schema, and return a Comparison."""
    rng = random.Random(seed)
    comparison = Comparison()
    async with AsyncExitStack() as stack:
        databases = [stack.enter_context(open_temporary_database(engine)) for _ in range(2)]
        schema = generate_schema(rng, databases[0].dialect)
        for variant, db in enumerate(databases):
            build_database(db, schema, variant)
        agents = [await stack.enter_async_context(serve(db, hide=schema.patterns)) for db in databases]

        async def fetch_replies(tool, arguments):
            results = [await agent.call_for_result(tool, **arguments) for agent in agents]
            # Database names and PostgreSQL's object identifiers differ. Hidden numbers have one digit.
            texts = [re.sub(r"dbmcp_test_\w*|\b\d{5,}\b", "?", result.content[0].text) for result in results]
            return [(result.is_error, sorted(text.split("\n"))) for result, text in zip(results, texts, strict=True)]

        generator = StatementGenerator(rng, schema)
        calls = [("query", {"sql": generator.generate_statement()}) for _ in range(statement_count)]
        calls += [("profile", {"table": name}) for name in (schema.quote(schema.users), *schema.views)]
        for tool, arguments in calls:
            first, second = await fetch_replies(tool, arguments)
            if first != second:  # A note is omitted when its time budget expires, so a difference must repeat.
                first, second = await fetch_replies(tool, arguments)
            comparison.statement_count += 1
            comparison.success_count += not first[0]
            if first != second or MARKER in str(first).lower():
                comparison.leaks.append((schema, arguments, first, second))
    return comparison
