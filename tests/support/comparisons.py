"""Calls `compare` and parses its reply."""

import csv
from typing import NamedTuple


class CompareReply(NamedTuple):
    text: str
    rows: list[dict[str, str]]  # of the CSV block, by column name

    @property
    def segments(self):
        return [row["segment"] for row in self.rows]


async def call_compare(agent, **arguments):
    """Return the parsed reply of a call that succeeds."""
    text = await agent.call("compare", **arguments)
    block = next((block for block in text.split("\n\n") if block.startswith("segment,")), "")
    return CompareReply(text, list(csv.DictReader(block.splitlines(keepends=True))))
