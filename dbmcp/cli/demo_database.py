"""Generates the demo's SQLite database: a small shop with sign-ups up to today."""

import calendar
import random
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

HISTORY_DAYS = 90
CAMPAIGN_DAYS_AGO = 24
CAMPAIGN_SIGN_UPS = 150
# From this many days ago, nearly all sign-ups fail in one segment, which `compare` finds.
OUTAGE_DAYS = 7
OUTAGE_SEGMENT = ("DE", "android")
OUTAGE_FAILURE_RATE = 0.95

SCHEMA_SQL = """
CREATE TABLE users (
    id INTEGER PRIMARY KEY, email TEXT NOT NULL UNIQUE, country CHAR(2) NOT NULL, platform TEXT NOT NULL,
    source TEXT, created_at DATETIME NOT NULL);
CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT NOT NULL, category TEXT NOT NULL, price_cents INT NOT NULL);
CREATE TABLE orders (
    id INTEGER PRIMARY KEY, user_id INT NOT NULL REFERENCES users, status TEXT NOT NULL, total_cents INT NOT NULL,
    created_at DATETIME NOT NULL);
CREATE TABLE order_items (
    order_id INT NOT NULL REFERENCES orders, product_id INT NOT NULL REFERENCES products, quantity INT NOT NULL,
    PRIMARY KEY (order_id, product_id));
CREATE INDEX users_created_at ON users (created_at);
"""
NOTES = """\
## orders
Staff place test orders.
- filter: `status <> 'test'`

## revenue
In dollars, without refunded orders.
- table: `orders`
- value: `sum(total_cents) / 100.0`
- filter: `status <> 'refunded'`
"""
PRICE_CENTS_BY_CATEGORY = {"tea": 600, "coffee": 900, "cups": 1400, "kettles": 4200}


@contextmanager
def create_temporary_demo_database() -> Iterator[tuple[Path, Path]]:
    """Yield the paths of a new demo database and of its notes, which are deleted when the block ends."""
    with tempfile.TemporaryDirectory(prefix="dbmcp-demo-", ignore_cleanup_errors=True) as directory:
        path = Path(directory, "shop.db")
        build_demo_database(path, datetime.now(UTC))
        notes_path = Path(directory, "shop.md")
        notes_path.write_text(NOTES, encoding="utf-8")
        yield path, notes_path


def build_demo_database(path: Path, now: datetime) -> None:
    """Create the demo database at `path`, with reproducible data for the HISTORY_DAYS days up to `now`."""
    random_generator = random.Random(1)
    now = now.replace(microsecond=0, tzinfo=None)
    products = [
        (f"{category} no. {number}", category, price + 50 * number)
        for category, price in PRICE_CENTS_BY_CATEGORY.items()
        for number in range(1, 11)
    ]
    users, items = [], []
    orders: list[tuple[int, str, int, str]] = []
    for user_id, (sign_up_time, country, platform, source) in enumerate(_generate_sign_ups(now), 1):
        users.append((f"user{user_id}@example.com", country, platform, source, str(sign_up_time)))
        for _ in range(random_generator.choice([0, 0, 0, 0, 1, 2])):
            if (order_time := sign_up_time + timedelta(minutes=random_generator.randrange(40 * 24 * 60))) <= now:
                quantities = {
                    random_generator.randrange(len(products)): random_generator.randint(1, 3)
                    for _ in range(random_generator.randint(1, 3))
                }
                total_cents = sum(
                    products[product_index][2] * quantity for product_index, quantity in quantities.items()
                )
                status = random_generator.choices(["shipped", "paid", "refunded", "test"], [30, 8, 2, 1])[0]
                orders.append((user_id, status, total_cents, str(order_time)))
                items += [(len(orders), product_index + 1, quantity) for product_index, quantity in quantities.items()]
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.executescript(SCHEMA_SQL)
        connection.executemany("INSERT INTO products VALUES (NULL, ?, ?, ?)", products)
        connection.executemany("INSERT INTO users VALUES (NULL, ?, ?, ?, ?, ?)", users)
        connection.executemany("INSERT INTO orders VALUES (NULL, ?, ?, ?, ?)", orders)
        connection.executemany("INSERT INTO order_items VALUES (?, ?, ?)", items)


def _generate_sign_ups(now: datetime) -> Iterator[tuple[datetime, str, str, str | None]]:
    """Yield the time, country, platform and source of each sign-up, in order.

    There is slow growth, a dip on weekends, a peak on the campaign day, and the outage.
    """
    random_generator = random.Random(1)
    today = now.replace(hour=0, minute=0, second=0)
    for days_ago in range(HISTORY_DAYS, -1, -1):
        day = today - timedelta(days=days_ago)
        baseline = 200 - days_ago / 4
        weekend_factor = 0.6 if day.weekday() >= calendar.SATURDAY else 1
        sign_up_count = baseline * random_generator.uniform(0.95, 1.05) * weekend_factor
        if days_ago == CAMPAIGN_DAYS_AGO:
            sign_up_count += CAMPAIGN_SIGN_UPS
        times = sorted(day + timedelta(seconds=random_generator.randrange(86_400)) for _ in range(round(sign_up_count)))
        for time in [time for time in times if time <= now]:
            country = random_generator.choices(["DE", "US", "CN", "BR", "JP"], [8, 5, 4, 2, 1])[0]
            platform = random_generator.choices(["android", "ios", "web"], [5, 3, 2])[0]
            source = random_generator.choices(["search", "ads", "referral", None], [5, 3, 2, 1])[0]
            is_affected = days_ago <= OUTAGE_DAYS and (country, platform) == OUTAGE_SEGMENT
            if not (is_affected and random_generator.random() < OUTAGE_FAILURE_RATE):
                yield time, country, platform, source
    yield now, "US", "web", None  # so that today has at least one sign-up
