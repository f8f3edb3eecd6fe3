"""On generated schemas, the reported count equals the number of rows that really differ."""

import random
import re
from contextlib import closing

import pytest

from support.client import serve

SEED_COUNT = 3
MAX_AFFECTED_ROWS = 10
ROW_COUNT = 8
TABLES = ("t0", "t1", "t2", "t3", "side", "side_child", "history")
ACTIONS = ("CASCADE", "CASCADE", "SET NULL")
TRIGGER_BODIES = (
    "INSERT INTO history (origin) VALUES (OLD.origin)",
    "DELETE FROM side WHERE id = OLD.origin",
    "UPDATE side SET id = id + 500 WHERE id = OLD.origin",
)


def build_table(name, parent, rng):
    """Return CREATE TABLE and INSERT statements for the table `name`, with a foreign key to `parent` if given.

    `origin` identifies a row even after its keys change. In a self-referencing table, rows refer to earlier rows.
    """
    reference = ""
    if parent:
        on_update = "" if parent == name else f"ON UPDATE {rng.choice(ACTIONS)}"
        column = rng.choice(["id", "code"])
        reference = f", FOREIGN KEY (link) REFERENCES {parent} ({column}) ON DELETE {rng.choice(ACTIONS)} {on_update}"
    links = [rng.randint(1, 4) if parent else "NULL" for _ in range(ROW_COUNT)]
    if parent == name:
        links = ["NULL", *(rng.randint(1, number) for number in range(1, ROW_COUNT))]
    rows = ", ".join(f"({number}, {number}, {number}, {link}, 0)" for number, link in enumerate(links, 1))
    return [
        f"CREATE TABLE {name} (id int PRIMARY KEY, code int UNIQUE, origin int, link int, amount int{reference})",
        f"INSERT INTO {name} VALUES {rows}",
    ]


def build_trigger(db, table, event, body):
    header = f"CREATE TRIGGER on_change AFTER {event} ON {table} FOR EACH ROW"
    function = f"CREATE FUNCTION on_change() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {body}; RETURN NULL; END'"
    return db.select_for_engine(
        postgres=f"{function}; {header} EXECUTE FUNCTION on_change()", default=f"{header} BEGIN {body}; END"
    )


def build_schema(db, rng):
    scripts = build_table("t0", rng.choice([None, "t0"]), rng)
    for number in (1, 2, 3):
        scripts += build_table(f"t{number}", f"t{rng.randrange(number)}", rng)
    scripts += [*build_table("side", None, rng), *build_table("side_child", "side", rng)]
    scripts += ["CREATE TABLE history (origin int)", "CREATE VIEW t0_view AS SELECT * FROM t0"]
    event = rng.choice(["DELETE", "UPDATE"])
    return [*scripts, build_trigger(db, rng.choice(["t0", "t1"]), event, rng.choice(TRIGGER_BODIES))]


def build_statements(db, rng):
    for table in ("t0", "t1"):
        first, second = rng.sample(range(1, 6), 2)
        yield f"DELETE FROM {table} WHERE id = {first}"
        yield f"DELETE FROM {table} WHERE id IN ({first}, {second}, 8)"
        yield f"UPDATE {table} SET id = id + 100 WHERE id >= {first}"
        yield f"UPDATE {table} SET code = code + 100 WHERE id = {second}"
        yield f"UPDATE {table} SET amount = 1 WHERE id <= {first}"
        upsert = db.select_for_engine(mysql="ON DUPLICATE KEY UPDATE", default="ON CONFLICT (id) DO UPDATE SET")
        yield f"INSERT INTO {table} VALUES ({first}, 70, 70, NULL, 1), (71, 71, 71, NULL, 1) {upsert} code = 72"
        if db.dialect == "mysql":
            yield f"DELETE FROM {table} WHERE id > 1 ORDER BY id DESC LIMIT {first + 2}"
            yield f"DELETE a FROM {table} AS a JOIN t2 ON t2.origin = a.id WHERE a.id = {second}"
    if db.engine != "sqlite":
        yield f"DELETE FROM t0_view WHERE id = {rng.randint(1, 4)}"


def read_rows(cursor):
    rows = {}
    for table in TABLES:
        cursor.execute(f"SELECT origin, {table}.* FROM {table}")
        rows |= {(table, row[0]): tuple(row) for row in cursor.fetchall()}
    return rows


def count_differences(before, after):
    return sum(before.get(key) != after.get(key) for key in before | after)


def count_differing_rows(db, sql):
    """Return the number of rows that `sql` would change, or None if it violates a constraint."""
    with closing(db.connect(autocommit=True)) as connection:
        cursor = connection.cursor()
        if db.engine == "sqlite":
            cursor.execute("PRAGMA foreign_keys = ON")
        cursor.execute("BEGIN")
        before = read_rows(cursor)
        try:
            cursor.execute(sql)
        except connection.IntegrityError:
            return None
        after = read_rows(cursor)
        cursor.execute("ROLLBACK")
    return count_differences(before, after)


def build_replace_statements(rng):
    for table in ("t1", "t0"):
        key = rng.randint(1, 5)
        yield f"REPLACE INTO {table} VALUES ({key}, {key}, {key}, NULL, 1)"
        yield f"REPLACE INTO {table} VALUES (7, 6, 7, NULL, 1), (80, 8, 80, NULL, 1), (81, 81, 81, NULL, 1)"


def parse_count(result):
    count = re.search(r"(\d+) rows?", result.content[0].text)
    return int(count[1]) if count else result.content[0].text


@pytest.mark.engines("sqlite", "postgres", "mysql", "mariadb")
@pytest.mark.parametrize("seed", range(SEED_COUNT))
async def test_reported_count_equals_differing_rows(db, seed):
    rng = random.Random(seed)
    db.run(*build_schema(db, rng))
    expected, reported = {}, {}
    async with serve(db, allow_writes=True, max_affected_rows=MAX_AFFECTED_ROWS) as agent:
        for sql in rng.sample(list(build_statements(db, rng)), 10):
            if (row_count := count_differing_rows(db, sql)) is not None:
                result = await agent.call_for_result("execute", sql=sql, dry_run=True)
                expected[sql] = (row_count, row_count > MAX_AFFECTED_ROWS)
                reported[sql] = (parse_count(result), result.is_error)
        replace_statements = [] if db.engine == "postgres" else list(build_replace_statements(rng))
        with closing(db.connect(autocommit=True)) as connection:
            for sql in [*replace_statements, "DELETE FROM t0 WHERE id < 4"]:
                before = read_rows(connection.cursor())
                result = await agent.call_for_result("execute", sql=sql)
                expected[sql] = count_differences(before, read_rows(connection.cursor()))
                reported[sql] = 0 if "max_affected_rows is" in result.content[0].text else parse_count(result)
    assert len(expected) > 5
    assert reported == expected
