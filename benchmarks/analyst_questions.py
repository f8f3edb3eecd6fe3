"""Count the calls and reply tokens that twelve ordinary questions take, and check the answers.

    python benchmarks/analyst_questions.py

The calls are those that a model made when it had seen only the tool list, each question in a new conversation,
including its failed and unnecessary calls. Each answer is checked against a differently written query, run directly on
the database. DBHub is counted for one call that returns the whole schema in full detail, and one correct query.
"""

import csv
import sys
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from dbmcp.cli.demo_database import build_demo_database
from peer_servers import DBHub, Dbmcp, count_tokens, install_peers
from support import load_sample, open_temporary_database

THIS_MONTH = f"{datetime.now(UTC):%Y-%m}"


def parse_csv_rows(reply):
    """Return the rows of `reply`, without the marker of an incomplete period or the periods filled with zero."""
    _, *rows = csv.reader(reply.partition("\n\n")[0].splitlines())
    return [[first.split(" (")[0], *rest] for first, *rest in rows if rest != ["0"]]


def parse_null_counts(reply):
    """Return one row with the NULL count of each column in a reply of `profile`."""
    return [[line.partition(": ")[2].split()[0] for line in reply.splitlines() if " NULL" in line]]


class Question(NamedTuple):
    text: str
    engine: str
    sample: str
    calls: list[tuple[str, dict]]
    reference_sql: str
    required_text: str = ""  # an answer without this text is misleading
    parse_reply: object = parse_csv_rows


def build_schema_call(search=None):
    return "schema", {"search": search} if search else {}


def build_query_call(sql):
    return "query", {"sql": sql}


CUSTOMER_COLUMNS = (
    "CustomerId FirstName LastName Company Address City State Country PostalCode Phone Fax Email SupportRepId".split()
)
QUESTIONS = [
    Question(
        "Revenue by film category?",
        "postgres",
        "sakila",
        [
            build_schema_call("revenue by film category"),
            build_query_call("SELECT category, total_sales FROM sales_by_film_category ORDER BY 2 DESC"),
            build_query_call(
                "SELECT c.name, sum(p.amount) AS revenue FROM payment p JOIN rental r USING (rental_id) "
                "JOIN inventory i USING (inventory_id) JOIN film_category fc USING (film_id) "
                "JOIN category c USING (category_id) GROUP BY 1 ORDER BY 2 DESC"
            ),
        ],
        "SELECT name, (SELECT sum(amount) FROM payment WHERE rental_id IN (SELECT rental_id FROM rental "
        "JOIN inventory USING (inventory_id) JOIN film_category USING (film_id) WHERE category_id = c.category_id)) "
        "FROM category c",
        required_text="the groups add up to more than the total",
    ),
    Question(
        "How did sign-ups go this month?",
        "sqlite",
        "shop",
        [build_schema_call(), ("trend", {"table": "users", "start": THIS_MONTH, "period": "day"})],
        f"SELECT date(created_at), count(*) FROM users WHERE created_at LIKE '{THIS_MONTH}%' GROUP BY 1",
    ),
    Question(
        "The top five artists by revenue?",
        "sqlite",
        "chinook",
        [
            build_schema_call(),
            build_query_call(
                "SELECT ar.Name, round(sum(il.UnitPrice * il.Quantity), 2) AS revenue FROM InvoiceLine il "
                "JOIN Track t USING (TrackId) JOIN Album al USING (AlbumId) JOIN Artist ar USING (ArtistId) "
                "GROUP BY ar.ArtistId ORDER BY 2 DESC LIMIT 5"
            ),
        ],
        "SELECT Name, (SELECT sum(UnitPrice * Quantity) FROM InvoiceLine WHERE TrackId IN (SELECT TrackId FROM Track "
        "JOIN Album USING (AlbumId) WHERE ArtistId = a.ArtistId)) FROM Artist a ORDER BY 2 DESC LIMIT 5",
    ),
    Question(
        "Rentals per month in 2005?",
        "mysql",
        "sakila",
        [("trend", {"table": "rental", "period": "month", "start": "2005", "end": "2005"})],
        "SELECT left(rental_date, 7), count(*) FROM rental WHERE year(rental_date) = 2005 GROUP BY 1",
    ),
    Question(
        "The five countries with most revenue, and their average invoice?",
        "postgres",
        "chinook",
        [
            build_schema_call("invoice revenue by country"),
            build_query_call(
                "SELECT billing_country, sum(total) AS revenue, round(avg(total), 2) AS average FROM invoice "
                "GROUP BY 1 ORDER BY 2 DESC LIMIT 5"
            ),
        ],
        "SELECT billing_country, sum(unit_price * quantity), sum(unit_price * quantity) / count(DISTINCT invoice_id) "
        "FROM invoice JOIN invoice_line USING (invoice_id) GROUP BY 1 ORDER BY 2 DESC LIMIT 5",
    ),
    Question(
        "The five actors whose films were rented most?",
        "mariadb",
        "sakila",
        [
            build_schema_call("actors whose films were rented most"),
            build_query_call(
                "SELECT a.first_name, a.last_name, count(*) AS rentals FROM actor a JOIN film_actor fa "
                "USING (actor_id) JOIN inventory i USING (film_id) JOIN rental r USING (inventory_id) "
                "GROUP BY a.actor_id ORDER BY rentals DESC LIMIT 5"
            ),
        ],
        "SELECT first_name, last_name, sum(n) FROM (SELECT film_id, count(*) AS n FROM rental JOIN inventory "
        "USING (inventory_id) GROUP BY 1) f JOIN film_actor USING (film_id) JOIN actor USING (actor_id) "
        "GROUP BY actor_id, 1, 2 ORDER BY 3 DESC LIMIT 5",
    ),
    Question(
        "How many rentals were never returned, per store?",
        "sqlite",
        "sakila",
        [
            build_schema_call("rentals never returned per store"),
            build_query_call(
                "SELECT i.store_id, count(*) AS unreturned FROM rental r JOIN inventory i USING (inventory_id) "
                "WHERE r.return_date IS NULL GROUP BY 1"
            ),
        ],
        "SELECT store_id, count(*) - count(return_date) FROM rental JOIN inventory USING (inventory_id) GROUP BY 1",
    ),
    Question(
        "How much did each support rep sell in 2023?",
        "mysql",
        "chinook",
        [
            build_schema_call("sales of each support rep"),
            build_query_call(
                "SELECT e.FirstName, e.LastName, sum(i.Total) AS sales FROM Invoice i JOIN Customer c "
                "USING (CustomerId) JOIN Employee e ON e.EmployeeId = c.SupportRepId "
                "WHERE year(i.InvoiceDate) = 2023 GROUP BY e.EmployeeId ORDER BY sales DESC"
            ),
        ],
        "SELECT e.FirstName, e.LastName, sum(UnitPrice * Quantity) FROM InvoiceLine JOIN Invoice USING (InvoiceId) "
        "JOIN Customer USING (CustomerId) JOIN Employee e ON EmployeeId = SupportRepId "
        "WHERE InvoiceDate >= '2023-01-01' AND InvoiceDate < '2024-01-01' GROUP BY 1, 2",
    ),
    Question(
        "What share of orders is refunded?",
        "sqlite",
        "shop",
        [
            build_schema_call(),
            build_query_call(
                "SELECT sum(status = 'refunded') AS refunded, count(*) AS orders, "
                "round(100.0 * sum(status = 'refunded') / count(*), 1) AS percent FROM orders"
            ),
        ],
        "SELECT part, whole, round(100.0 * part / whole, 1) FROM (SELECT count(*) AS whole FROM orders), "
        "(SELECT count(*) AS part FROM orders WHERE status = 'refunded')",
    ),
    Question(
        "The five genres with most tracks that never sold?",
        "mariadb",
        "chinook",
        [
            build_schema_call("tracks never sold by genre"),
            build_query_call(
                "SELECT g.Name, count(*) AS unsold FROM Track t JOIN Genre g USING (GenreId) WHERE NOT EXISTS "
                "(SELECT 1 FROM InvoiceLine il WHERE il.TrackId = t.TrackId) GROUP BY g.GenreId "
                "ORDER BY unsold DESC LIMIT 5"
            ),
        ],
        "SELECT g.Name, sum(InvoiceLineId IS NULL) FROM Genre g JOIN Track USING (GenreId) "
        "LEFT JOIN InvoiceLine USING (TrackId) GROUP BY 1 ORDER BY 2 DESC LIMIT 5",
    ),
    Question(
        "How many customers are in the USA, and what did they spend?",
        "postgres",
        "sakila",
        [
            build_schema_call("customers country payments"),
            build_query_call(
                "SELECT count(DISTINCT c.customer_id) AS customers, sum(p.amount) AS spent FROM customer c "
                "JOIN address a USING (address_id) JOIN city USING (city_id) JOIN country co USING (country_id) "
                "LEFT JOIN payment p USING (customer_id) WHERE co.country = 'United States'"
            ),
        ],
        "SELECT count(*), sum((SELECT sum(amount) FROM payment WHERE customer_id = id)) FROM customer_list "
        "WHERE country = 'United States'",
    ),
    Question(
        "Which customer fields are often missing?",
        "sqlite",
        "chinook",
        [("profile", {"table": "customers"}), ("profile", {"table": "Customer"})],
        f"SELECT {', '.join(f'sum({name} IS NULL) AS {name}' for name in CUSTOMER_COLUMNS)} FROM Customer",
        parse_reply=parse_null_counts,
    ),
]


def normalize_rows(rows):
    """Return `rows` sorted, with numbers rounded to two decimals."""

    def normalize_cell(value):
        try:
            return f"{float(value):.2f}"
        except ValueError:
            return value

    return sorted([normalize_cell(value) for value in row] for row in rows)


def grade_answer(question, db, replies):
    """Return "right", "WRONG" or "MISLEADING" for the `replies` to `question`."""
    if normalize_rows(question.parse_reply(replies[-1])) != normalize_rows(db.fetch_rows(question.reference_sql)):
        return "WRONG"
    answers = (reply for reply, (tool, _) in zip(replies, question.calls, strict=True) if tool != "schema")
    return "right" if all(question.required_text in answer for answer in answers) else "MISLEADING"


def fetch_replies(question, db):
    """Return the replies of dbmcp and the replies of DBHub."""
    with Dbmcp.start(db) as dbmcp_server:
        replies = [
            dbmcp_server.client.call(tool, **arguments)["content"][0]["text"] for tool, arguments in question.calls
        ]
    with DBHub.start(db) as dbhub_server:
        return replies, [
            dbhub_server.fetch_schema(),
            dbhub_server.run_query(question.calls[-1][1].get("sql", question.reference_sql)),
        ]


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main():
    install_peers()
    with ExitStack() as stack:

        @cache
        def get_database(engine, sample):
            db = stack.enter_context(open_temporary_database(engine))
            if sample == "shop":
                build_demo_database(Path(db.path), datetime.now(UTC))
            else:
                load_sample(db, sample)
            return db

        print("| question | engine | answer | calls | tokens | DBHub's tokens |\n|---|---|---|---|---|---|")
        verdicts, counts = [], []
        for question in QUESTIONS:
            db = get_database(question.engine, question.sample)
            dbmcp_replies, dbhub_replies = fetch_replies(question, db)
            tokens = count_tokens(dbmcp_replies + dbhub_replies)
            verdicts.append(grade_answer(question, db, dbmcp_replies))
            counts.append((len(dbmcp_replies), sum(tokens[: len(dbmcp_replies)]), sum(tokens[len(dbmcp_replies) :])))
            print_row(question.text, question.engine, verdicts[-1], *counts[-1])
    print_row("all", "", f"{verdicts.count('right')} right", *map(sum, zip(*counts, strict=True)))
    return verdicts.count("right") < len(QUESTIONS)


if __name__ == "__main__":
    sys.exit(main())
