"""Load the public sample databases, which are kept outside the repository."""

import json
import os
import re
import shutil
from pathlib import Path

SAMPLES = {
    "sakila": {
        "sqlite": ["sakila/sakila.sqlite"],
        "postgres": ["sakila/pagila-schema.sql", "sakila/pagila-data.sql"],
        "mysql": ["sakila/sakila-mv-schema.sql", "sakila/sakila-mv-data.sql"],
    },
    "chinook": {
        "sqlite": ["chinook/Chinook_Sqlite.sqlite"],
        "postgres": ["chinook/Chinook_PostgreSql.sql"],
        "mysql": ["chinook/Chinook_MySql.sql"],
    },
    "musicbrainz": {"postgres": ["big-schema/musicbrainz.postgres.sql"]},
}

# The scripts drop, create and select a database with a fixed name, which may exist on a server given by URL.
# Pagila also assumes a role named postgres.
HARDCODED_DATABASE_PATTERN = re.compile(
    r"^(?:(?:DROP|CREATE) (?:DATABASE|SCHEMA)(?: IF EXISTS)?|USE|\\c) `?(?:sakila|chinook)`?;$"
    r"|\bsakila\.(?=[a-z_]+ )"
    r"|^ALTER .* OWNER TO postgres;$",
    re.MULTILINE | re.IGNORECASE,
)


def find_data_directory():
    """Return the directory of the public sample data, or None if it does not exist."""
    directory = Path(os.environ.get("DBMCP_TEST_DATA") or Path(__file__).resolve().parents[3] / "shared" / "data")
    return directory if directory.is_dir() else None


def read_json_lines(path):
    """Return the records of a JSON Lines file of the sample data."""
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def load_sample(db, sample):
    """Fill an empty temporary database with "sakila" (Pagila on PostgreSQL), "chinook" or "musicbrainz"."""
    directory = find_data_directory()
    if directory is None:
        raise FileNotFoundError("The sample data is missing. Set DBMCP_TEST_DATA to its directory (docs/testing.md).")
    for name in db.select_for_engine(**SAMPLES[sample]):
        file = directory / name
        if file.suffix == ".sqlite":
            shutil.copyfile(file, db.path)
        else:
            db.run(HARDCODED_DATABASE_PATTERN.sub("", file.read_text(encoding="utf-8")))
    db.analyze()
