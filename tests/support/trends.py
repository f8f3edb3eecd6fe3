"""Call the trend tool and parse its reply."""

import csv
from decimal import Decimal


class TrendReply:
    """The reply of the trend tool, split into its CSV rows, its summary and its SQL."""

    def __init__(self, text):
        self.text = text
        table, self.summary = text.split("\n\n", 1)
        self.header, *rows = csv.reader(table.splitlines())
        self.rows = {}
        for label, *cells in rows:
            self.rows[label] = [None if cell == "NULL" else Decimal(cell.removesuffix("%")) for cell in cells]
        self.values = {label: cells[0] for label, cells in self.rows.items()}
        self.nonzero_values = {label.split(" (")[0]: value for label, value in self.values.items() if value}
        self.sql = self.summary.partition("SQL: ")[2]


async def call_trend(agent, table="events", **arguments):
    return TrendReply(await agent.call("trend", table=table, **arguments))
