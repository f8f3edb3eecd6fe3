"""Large generated databases, the same on every engine."""

from itertools import accumulate

TWO_YEARS_IN_SECONDS = 731 * 86_400
START_TIMESTAMP = "2024-01-01 00:00:00"


def load_large_tables(db, users=100_000, orders=1_000_000):
    """Create the tables `users` and `orders` in an empty database, with timestamps spread over 2024 and 2025."""
    timestamp = db.select_for_engine(mysql="DATETIME", default="TIMESTAMP")
    db.run(
        f"""CREATE TABLE users (
            id INTEGER PRIMARY KEY,
            name VARCHAR(40) NOT NULL,
            email VARCHAR(80) NOT NULL,
            country CHAR(2) NOT NULL,
            created_at {timestamp} NOT NULL
        )""",
        f"""CREATE TABLE orders (
            id INTEGER PRIMARY KEY,
            user_id INTEGER NOT NULL,
            status VARCHAR(12) NOT NULL,
            quantity INTEGER NOT NULL,
            amount DECIMAL(10, 2) NOT NULL,
            note VARCHAR(80),
            created_at {timestamp} NOT NULL,
            FOREIGN KEY (user_id) REFERENCES users (id)
        )""",
        f"""INSERT INTO users
        SELECT n, {_build_concat_sql(db, "'User '", "n")}, {_build_concat_sql(db, "'user'", "n", "'@example.com'")},
            {_build_category_sql(db, US=35, CN=25, DE=15, BR=10, IN=10, JP=5)}, {_build_timestamp_sql(db, users)}
        FROM {db.build_series_sql(users)}""",
        # Checking a million keys one by one would take most of the time.
        db.select_for_engine(
            postgres="SET session_replication_role = replica",
            mysql="SET foreign_key_checks = 0",
            sqlite="PRAGMA foreign_keys = OFF",
            duckdb="SELECT 1",
            default="SELECT 1",
        ),
        f"""INSERT INTO orders
        SELECT n, {_build_hash_sql(db, 48_271)} % {users} + 1,
            {_build_category_sql(db, delivered=60, shipped=15, paid=12, pending=7, cancelled=4, refunded=2)},
            {_build_hash_sql(db, 69_621)} % 5 + 1, ({_build_hash_sql(db, 39_373)} % 49900 + 100) / 100.0,
            CASE WHEN n % 4 = 0 THEN {_build_concat_sql(db, "'Leave at door '", "(n % 1000)")} END,
            {_build_timestamp_sql(db, orders)}
        FROM {db.build_series_sql(orders)}""",
        # MySQL indexes a foreign key by itself, and the engines should match.
        "CREATE INDEX orders_user_id ON orders (user_id)",
    )
    db.analyze()


def load_many_tables(db, count):
    """Create `count` empty tables of eight columns, each with an indexed foreign key to an earlier table."""
    statements = []
    for index in range(count):
        statements.append(
            f"""CREATE TABLE table_{index} (
                id INTEGER PRIMARY KEY, parent_id INTEGER, name VARCHAR(40) NOT NULL, status_{index} VARCHAR(12),
                quantity INTEGER, amount DECIMAL(10, 2), note TEXT, created_on DATE,
                FOREIGN KEY (parent_id) REFERENCES table_{index // 2} (id)
            )"""
        )
        statements.append(f"CREATE INDEX table_{index}_parent ON table_{index} (parent_id)")
    # Commit in batches, because PostgreSQL holds a lock on each table until the transaction ends.
    for offset in range(0, len(statements), 500):
        db.run("BEGIN;" + ";".join(statements[offset : offset + 500]) + ";COMMIT")


def _build_bigint_sql(db):
    return db.select_for_engine(postgres="n::bigint", default="n")


def _build_hash_sql(db, multiplier):
    """Return SQL for a repeatable pseudo-random integer derived from the row number `n`."""
    return f"({_build_bigint_sql(db)} * {multiplier} % 1000003)"


def _build_concat_sql(db, *parts):
    return db.select_for_engine(
        mysql=f"CONCAT({', '.join(parts)})",
        trino=f"format('{'%s' * len(parts)}', {', '.join(parts)})",
        default=" || ".join(parts),
    )


def _build_category_sql(db, **percentages):
    """Return a CASE expression that yields each label in its percentage of the rows."""
    branches = (
        f"WHEN {_build_hash_sql(db, 16_807)} % 100 < {bound} THEN '{label}'"
        for label, bound in zip(percentages, accumulate(percentages.values()), strict=True)
    )
    return f"CASE {' '.join(branches)} END"


def _build_timestamp_sql(db, count):
    """Return SQL for the `n`th of `count` timestamps spaced evenly over two years."""
    divide = db.select_for_engine(mysql="DIV", default="/")
    seconds = f"(({_build_bigint_sql(db)} - 1) * {TWO_YEARS_IN_SECONDS} {divide} {count})"
    return db.select_for_engine(
        sqlite=f"datetime('{START_TIMESTAMP}', {seconds} || ' seconds')",
        postgres=f"TIMESTAMP '{START_TIMESTAMP}' + {seconds} * INTERVAL '1 second'",
        mysql=f"TIMESTAMP '{START_TIMESTAMP}' + INTERVAL {seconds} SECOND",
        trino=f"date_add('second', {seconds}, TIMESTAMP '{START_TIMESTAMP}')",
    )
