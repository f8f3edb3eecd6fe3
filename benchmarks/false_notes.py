"""Print every note on queries that are assumed to be correct, so that false positives can be found.

    python benchmarks/false_notes.py [ENGINE ...]

Spider's gold queries run on empty SQLite tables, so only keys and types can cause a note. They run again without the
declared keys, which must then be inferred, as do BIRD's on its rows. wrong_answers.py runs those with their keys.
right_queries.sql runs on each engine.
"""

import asyncio
import json
import re
import sqlite3
import sys
import tempfile
from collections import defaultdict
from contextlib import closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import find_data_directory, load_sample, open_temporary_database
from support.client import serve

NOT_A_HINT = re.compile("more exist|read as text")  # notes on the row limit, and on Spider's double-quoted strings
SPIDER_TYPES = {"number": "numeric", "time": "datetime"}
PERIOD_EXPRESSIONS = {
    "sqlite": {"DAY": r"date(\1)", "MONTH": r"strftime('%Y-%m', \1)", "YEAR": r"strftime('%Y', \1)"},
    "postgres": {"DAY": r"\1::date", "MONTH": r"date_trunc('month', \1)", "YEAR": r"extract(year FROM \1)"},
    "mysql": {"DAY": r"DATE(\1)", "MONTH": r"DATE_FORMAT(\1, '%Y-%m')", "YEAR": r"YEAR(\1)"},
}


async def print_notes(db, queries):
    """Print the notes on `queries`, and return how many queries succeeded and how many had a note."""
    success_count = 0
    noted_count = 0
    async with serve(db) as agent:
        for sql in queries:
            result = await agent.call_for_result("query", sql=sql, format="json")
            if result.is_error:
                print(f"FAILED {sql}\n    {result.content[0].text}")
                continue
            notes = [note for note in json.loads(result.content[0].text)["notes"] if not NOT_A_HINT.search(note)]
            success_count += 1
            if notes:
                noted_count += 1
            for note in notes:
                print(f"{' '.join(sql.split())}\n    note: {note}")
    return success_count, noted_count


def build_spider_ddl(schema, has_keys):
    """Return the CREATE TABLE statements for one entry of Spider's tables.json."""
    tables, columns = schema["table_names_original"], schema["column_names_original"]
    definitions = defaultdict(list)
    for (table, name), column_type in zip(columns[1:], schema["column_types"][1:], strict=True):
        definitions[table].append(f"`{name}` {SPIDER_TYPES.get(column_type, 'text')}")
    for key in schema["primary_keys"] if has_keys else ():
        definitions[columns[key][0]].append(f"PRIMARY KEY (`{columns[key][1]}`)")
    for child_column, parent_column in schema["foreign_keys"] if has_keys else ():
        table, name = columns[child_column]
        parent, key = columns[parent_column]
        definitions[table].append(f"FOREIGN KEY (`{name}`) REFERENCES `{tables[parent]}` (`{key}`)")
    definitions_by_table = {
        tables[table]: lines for table, lines in definitions.items() if not tables[table].startswith("sqlite_")
    }
    return [f"CREATE TABLE `{name}` ({', '.join(lines)})" for name, lines in definitions_by_table.items()]


async def check_spider_queries(has_keys):
    directory = find_data_directory() / "spider"
    queries = defaultdict(list)
    for line in map(json.loads, (directory / "dev.jsonl").read_text().splitlines()):
        queries[line["db"]].append(line["sql"])
    counts = []
    for schema in json.loads((directory / "tables.json").read_text()):
        if schema["db_id"] in queries:
            with open_temporary_database("sqlite") as db:
                db.run(*build_spider_ddl(schema, has_keys))
                counts.append(await print_notes(db, queries[schema["db_id"]]))
    return counts


def copy_without_keys(source_path, target_path):
    """Copy the tables of a SQLite database with their column types and rows, but no constraint or index."""
    with closing(sqlite3.connect(target_path, autocommit=True)) as connection:
        connection.execute("ATTACH ? AS source", [str(source_path)])
        tables_sql = "SELECT name FROM source.sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
        for (table,) in connection.execute(tables_sql).fetchall():
            columns = connection.execute("SELECT name, type FROM pragma_table_info(?, 'source')", [table])
            definitions = ", ".join(f"`{name}` {column_type}" for name, column_type in columns)
            connection.execute(f"CREATE TABLE main.`{table}` ({definitions})")
            connection.execute(f"INSERT INTO main.`{table}` SELECT * FROM source.`{table}`")


async def check_bird_queries_without_keys():
    directory = find_data_directory() / "bird"
    queries = defaultdict(list)
    for line in map(json.loads, (directory / "gold.jsonl").read_text().splitlines()):
        queries[line["db"]].append(line["sql"])
    counts = []
    with tempfile.TemporaryDirectory() as temporary_directory:
        for name, database_queries in queries.items():
            path = Path(temporary_directory) / f"{name}.sqlite"
            copy_without_keys(directory / path.name, path)
            counts.append(await print_notes(str(path), database_queries))
    return counts


def iter_sample_queries(engine):
    """Yield the name of each sample database and its queries, in the dialect of `engine`."""
    _, *parts = re.split(r"-- database: (\w+)\n", Path(__file__).with_name("right_queries.sql").read_text())
    for sample, text in zip(parts[::2], parts[1::2], strict=True):
        for period, expression in PERIOD_EXPRESSIONS.get(engine, PERIOD_EXPRESSIONS["mysql"]).items():
            text = re.sub(rf"{period}_OF\(([\w.]+)\)", expression, text)
        if engine == "postgres":  # Its Chinook has snake_case names, and Pagila's rentals are from 2022.
            text = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", text).replace("'2005-", "'2022-")
        yield sample, [sql for sql in text.splitlines() if sql]


async def check_sample_queries(engine):
    counts = []
    for sample, queries in iter_sample_queries(engine):
        with open_temporary_database(engine) as db:
            load_sample(db, sample)
            counts.append(await print_notes(db, queries))
    return counts


async def main(engines):
    totals = {}
    for label, has_keys in (("Spider", True), ("Spider without keys", False)):
        print(f"== {label}")
        totals[label] = await check_spider_queries(has_keys)
    print("== BIRD without keys")
    totals["BIRD without keys"] = await check_bird_queries_without_keys()
    for engine in engines:
        print(f"== {engine}")
        totals[engine] = await check_sample_queries(engine)
    for name, counts in totals.items():
        success_count, noted_count = map(sum, zip(*counts, strict=True))
        print(f"{name}: notes on {noted_count} of {success_count} queries")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:] or ["sqlite", "postgres", "mysql", "mariadb"]))
