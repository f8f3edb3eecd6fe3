"""Measure how often `schema(search=question)` shows every table and column that a question needs.

Spider: all 876 tables go into one PostgreSQL database, a schema for each of Spider's databases, with their original
names and no comments. The weights were chosen on every second one of the questions' databases.

BEAVER: each of its three schemas is a SQLite database with the declared keys and no rows. The weights were chosen on
every second question. A table is shown if a line starts with its name, and a column if it is on that line.

    python benchmarks/search_recall.py [spider] [beaver]
"""

import asyncio
import json
import re
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from peer_servers import count_tokens, install_peers
from support import find_data_directory, open_temporary_database
from support.client import serve_over_stdio
from support.samples import read_json_lines

MAX_BEAVER_TABLES = 7
MAX_WARM_UP_CALLS = 50


def quote_name(*parts):
    return ".".join('"' + part.lower().replace('"', '""') + '"' for part in parts)


def iter_spider_ddl(database):
    """Yield the DDL for one entry of Spider's tables.json."""
    schema = database["db_id"]
    columns = database["column_names_original"]
    tables = [quote_name(schema, name) for name in database["table_names_original"]]
    yield f"CREATE SCHEMA {quote_name(schema)}"
    for table_index, table in enumerate(tables):
        definitions = []
        for column_index, (column_table_index, name) in enumerate(columns):
            if column_table_index == table_index:
                constraint = " PRIMARY KEY" if column_index in database["primary_keys"] else ""
                # Spider's keys join columns of different types, so every column is text.
                definitions.append(f"{quote_name(name)} text{constraint}")
        yield f"CREATE TABLE {table} ({', '.join(definitions)})"
    for target in {target for _, target in database["foreign_keys"]} - set(database["primary_keys"]):
        yield f"ALTER TABLE {tables[columns[target][0]]} ADD UNIQUE ({quote_name(columns[target][1])})"
    for source, target in dict.fromkeys(map(tuple, database["foreign_keys"])):
        child, column = columns[source]
        parent, key = columns[target]
        references = f"{tables[parent]} ({quote_name(key)})"
        yield f"ALTER TABLE {tables[child]} ADD FOREIGN KEY ({quote_name(column)}) REFERENCES {references}"


def build_beaver_ddl(table):
    """Return the CREATE TABLE statement for one line of BEAVER's tables.jsonl. Names keep their letter case."""
    definitions = []
    for name, declaration in table["columns"]:
        type_name = "text" if declaration.startswith("enum") else declaration.split()[0]
        type_name = {"VARCHAR2": "varchar", "NUMBER": "numeric"}.get(type_name, type_name)
        definitions.append(f'"{name}" {type_name}{" NOT NULL" if "NOT NULL" in declaration else ""}')
    if table["primary_key"]:
        definitions.append(f"PRIMARY KEY ({', '.join(map(quote_name, table['primary_key']))})")
    for column, parent, key in table["foreign_keys"]:
        definitions.append(f'FOREIGN KEY ("{column}") REFERENCES "{parent}" ("{key}")')
    return f'CREATE TABLE "{table["table"]}" ({", ".join(definitions)})'


def parse_shown_columns(reply):
    """Return the lower-case words that start each item of a line of `reply`, by the name that starts the line."""
    lines = reply.lower().replace('"', "").splitlines()[1:]
    return {line.split()[0].rstrip(":"): set(re.findall(r"[:,] (\w+)", line)) for line in lines if line}


async def run_searches(command, target, questions):
    """Add the `reply` and its `milliseconds` to each of `questions`."""
    async with serve_over_stdio(command, target) as agent:
        for _ in range(MAX_WARM_UP_CALLS):
            if "not searched yet" not in await agent.call("schema", search="name xyzzy"):
                break
        for question in questions:
            started = time.perf_counter()
            question["reply"] = await agent.call("schema", search=question["question"])
            question["milliseconds"] = (time.perf_counter() - started) * 1000


def print_scores(label, questions):
    """Print the recall and the cost for `questions`, whose `tables` and `columns` are named as in a reply."""
    table_hits = []
    column_hits = []
    for question in questions:
        shown = parse_shown_columns(question["reply"])
        table_hits.append(all(table.lower() in shown for table in question["tables"]))
        for name in question.get("columns", ()):
            table, column = name.lower().split(".")
            column_hits.append((column in shown.get(table, ()), table_hits[-1]))
    scores = [f"all tables for {sum(table_hits)} of {len(questions)} questions ({statistics.mean(table_hits):.1%})"]
    if column_hits:
        hit_rate = statistics.mean(is_shown for is_shown, has_all_tables in column_hits if has_all_tables)
        overall_rate = statistics.mean(is_shown for is_shown, _ in column_hits)
        scores.append(f"{hit_rate:.1%} of their columns ({overall_rate:.1%} over all questions)")
    scores.append(f"mean {statistics.mean(count_tokens([question['reply'] for question in questions])):.0f} tokens")
    milliseconds = [question["milliseconds"] for question in questions]
    p95_ms = statistics.quantiles(milliseconds, n=20)[-1]
    scores.append(f"median {statistics.median(milliseconds):.0f} ms, 95th percentile {p95_ms:.0f} ms")
    print(f"{label}: {'; '.join(scores)}")


def measure_spider(directory):
    questions = read_json_lines(directory / "dev.jsonl")
    for question in questions:
        question["tables"] = [f"{question['db']}.{table}" for table in question["tables"]]
    with open_temporary_database("postgres") as db:
        databases = json.loads((directory / "tables.json").read_text(encoding="utf-8"))
        db.run(*(";".join(iter_spider_ddl(database)) for database in databases))
        asyncio.run(run_searches("dbmcp-postgres", db.url, questions))
    held_out_names = sorted({question["db"] for question in questions})[1::2]
    print_scores("Spider", questions)
    print_scores("  development half", [question for question in questions if question["db"] not in held_out_names])
    print_scores("  held-out half", [question for question in questions if question["db"] in held_out_names])


def measure_beaver(directory):
    tables = read_json_lines(directory / "tables.jsonl")
    questions = read_json_lines(directory / "questions.jsonl")
    questions = [question for question in questions if len(question["tables"]) <= MAX_BEAVER_TABLES]
    questions_by_database = defaultdict(list)
    for question in questions:
        questions_by_database[question["db"]].append(question)
    for name, database_questions in questions_by_database.items():
        with open_temporary_database("sqlite") as db:
            db.run(*(build_beaver_ddl(table) for table in tables if table["db"] == name))
            asyncio.run(run_searches("dbmcp-sqlite", db.url, database_questions))
    print_scores("BEAVER", questions)
    print_scores("  development half", questions[::2])
    print_scores("  held-out half", questions[1::2])
    for name, database_questions in questions_by_database.items():
        print_scores(f"  {name}", database_questions)


def main():
    install_peers()
    benchmarks = {"spider": measure_spider, "beaver": measure_beaver}
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name](find_data_directory() / name)


if __name__ == "__main__":
    main()
