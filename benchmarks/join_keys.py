"""Measure how many declared foreign keys are inferred again after they are removed, and how many inferences are wrong.

An inferred key is wrong if the schema did not declare it, so a real reference that was left undeclared counts as
wrong too: Canvas, Shopware and Nova declare only some of theirs, and Spider most. The "fully declared" totals omit
those. "Contradicted" counts only the keys whose column was declared to reference something else.
The rules were tuned on the development schemas only.

    python benchmarks/join_keys.py [-v]    # -v lists each missed and each wrong key
"""

import asyncio
import json
import re
import shutil
import sys
import time
from collections import Counter, defaultdict
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from dbmcp.analysis import join_keys
from dbmcp.config.model import Config
from dbmcp.config.settings import Settings
from dbmcp.service.service import Service
from support import find_data_directory, open_temporary_database
from support.samples import load_sample, read_json_lines

HELD_OUT = {"spider, odd half", "shopware", "csail_stata_glance", "financial", "superhero", "california_schools"}
PARTLY_DECLARED = {"canvas-lms", "shopware", "csail_stata_nova"}
BIG_SCHEMAS = {"canvas-lms": "postgres", "musicbrainz": "postgres", "shopware": "mysql"}
MAX_CALLS = 10  # a call checks what it can before its timeout


@asynccontextmanager
async def open_database(db):
    async with Service(Config.for_single_database(db.url, Settings())) as service:
        yield next(iter(service.databases.values()))


def list_column_pairs(keys):
    """Return a (table, column, target, target column) tuple for each column of each key."""
    return {
        (key.table.name.lower(), column.lower(), key.target.name.lower(), target_column.lower())
        for key in keys
        for column, target_column in zip(key.columns, key.target_columns, strict=True)
    }


def remove_foreign_keys(catalog):
    """Return `catalog` without foreign keys, and without view definitions, whose joins would reveal them."""
    tables = {name: replace(table, foreign_keys=[], definition="") for name, table in catalog.tables.items()}
    return replace(catalog, tables=tables)


async def infer_keys(db, uses_rows):
    """Return the declared column pairs of `db`, and those inferred from a catalog without them."""
    async with open_database(db) as database:
        catalog = await database.get_catalog()
        declared = [key for key in join_keys.get_cached_join_keys(database, catalog).keys if key.is_declared]
    async with open_database(db) as database:
        await database.get_catalog()
        catalog = remove_foreign_keys(catalog)
        keys = join_keys.get_cached_join_keys(database, catalog)
        if uses_rows:
            database.catalog_view.snapshot = database.catalog_view.snapshot._replace(visible=catalog)
            for _ in range(MAX_CALLS):
                keys = await join_keys.infer_join_keys(database, list(catalog.tables.values()))
        stored_keys = [key for key in keys.keys if catalog.tables[key.table].is_stored]
        return list_column_pairs(declared), list_column_pairs(stored_keys)


def quote_name(name):
    return '"' + name.replace('"', '""') + '"'


def build_create_table_sql(name, columns, primary_key, foreign_keys):
    definitions = [f"{quote_name(column)} {column_type}" for column, column_type in columns]
    if primary_key:
        definitions.append(f"PRIMARY KEY ({', '.join(map(quote_name, primary_key))})")
    for column, target, target_column in foreign_keys:
        references = f"{quote_name(target)} ({quote_name(target_column)})"
        definitions.append(f"FOREIGN KEY ({quote_name(column)}) REFERENCES {references}")
    return f"CREATE TABLE {quote_name(name)} ({', '.join(definitions)})"


def iter_spider_ddl(schema):
    tables, columns = schema["table_names_original"], schema["column_names_original"]
    types = ["int" if name == "number" else "text" for name in schema["column_types"]]
    for table_index, table in enumerate(tables):
        indexes = [index for index, column in enumerate(columns) if column[0] == table_index]
        foreign_keys = [
            (columns[source][1], tables[columns[target][0]], columns[target][1])
            for source, target in schema["foreign_keys"]
            if source in indexes
        ]
        primary_key = [columns[index][1] for index in indexes if index in schema["primary_keys"]]
        if table != "sqlite_sequence":
            typed_columns = [(columns[index][1], types[index]) for index in indexes]
            yield build_create_table_sql(table, typed_columns, primary_key, foreign_keys)


def iter_beaver_ddl(directory, name):
    for table in read_json_lines(directory / "beaver/tables.jsonl"):
        if table["db"] == name:
            columns = [(column, definition.split()[0].partition("(")[0]) for column, definition in table["columns"]]
            yield build_create_table_sql(table["table"], columns, table["primary_key"], table["foreign_keys"])


def iter_databases(directory):
    """Yield (name, loaded database, whether it has rows)."""
    for name in ("sakila", "chinook"):
        for engine in ("sqlite", "postgres", "mysql"):
            with open_temporary_database(engine) as db:
                load_sample(db, name)
                yield f"{name}, {engine}", db, True
    for path in sorted(directory.glob("bird/*.sqlite")):
        with open_temporary_database("sqlite") as db:
            shutil.copyfile(path, db.path)
            yield path.stem, db, True
    for name, engine in BIG_SCHEMAS.items():
        with open_temporary_database(engine) as db:
            script = (directory / f"big-schema/{name}.{engine}.sql").read_text(encoding="utf-8")
            db.run(re.sub(r"(?m)^(ALTER .* OWNER TO|GRANT|REVOKE) .*;$", "", script))
            yield name, db, False
    for name in ("csail_stata_nova", "csail_stata_glance"):
        with open_temporary_database("sqlite") as db:
            db.run(*iter_beaver_ddl(directory, name))
            yield name, db, False
    for index, schema in enumerate(json.loads((directory / "spider/tables.json").read_text(encoding="utf-8"))):
        with open_temporary_database("sqlite") as db:
            db.run(*iter_spider_ddl(schema))
            yield "spider, odd half" if index % 2 else "spider, even half", db, False


def count_results(declared, inferred):
    declared_columns = {pair[:2] for pair in declared}
    return Counter(
        declared=len(declared),
        inferred=len(inferred),
        found=len(declared & inferred),
        wrong=len(inferred - declared),
        contradicted=sum(pair[:2] in declared_columns for pair in inferred - declared),
    )


def format_counts(name, counts):
    inferred_count = counts["inferred"] or 1
    return (
        f"{name:28} found {counts['found']:4} of {counts['declared']:4} ({counts['found'] / counts['declared']:4.0%}), "
        f"wrong {counts['wrong'] / inferred_count:5.1%}, contradicted {counts['contradicted'] / inferred_count:5.1%}"
    )


async def measure_inference_time(directory):
    """Print the time of name-based inference on three copies of Moodle, each with a prefix of its own."""
    with open_temporary_database("mysql") as db:
        db.run((directory / "big-schema/moodle.mysql.sql").read_text(encoding="utf-8"))
        async with open_database(db) as database:
            catalog = await database.get_catalog()
            tables = [
                replace(table, name=table.name._replace(name=f"site{index}_{table.name.name}"))
                for index in range(3)
                for table in catalog.tables.values()
            ]
            for label in ("first catalog", "equal catalog"):
                catalog = replace(catalog, tables={table.name: replace(table) for table in tables})
                start_time = time.process_time()
                join_keys.get_cached_join_keys(database, catalog)
                print(f"{len(tables)} tables, {label}: {(time.process_time() - start_time) * 1000:.0f} ms of CPU")


def main():
    directory = find_data_directory()
    results = {"names alone": defaultdict(Counter), "with rows": defaultdict(Counter)}
    for name, db, has_rows in iter_databases(directory):
        for mode in list(results)[: 1 + has_rows]:
            declared, inferred = asyncio.run(infer_keys(db, mode == "with rows"))
            results[mode][name] += count_results(declared, inferred)
            if "-v" in sys.argv:
                for pair in sorted(declared ^ inferred):
                    print(f"{name}, {mode}:", "missed" if pair in declared else "wrong", "{}.{} ~> {}.{}".format(*pair))
    for mode, counts_by_name in results.items():
        print(f"\n{mode}")
        totals = defaultdict(Counter)
        for name, counts in counts_by_name.items():
            print(format_counts(name, counts))
            group = "HELD OUT" if name in HELD_OUT else "DEVELOPMENT"
            totals[f"{group}, all"] += counts
            if name not in PARTLY_DECLARED and not name.startswith("spider"):
                totals[f"{group}, fully declared"] += counts
        for name, counts in sorted(totals.items()):
            print(format_counts(name, counts))
    asyncio.run(measure_inference_time(directory))


if __name__ == "__main__":
    main()
