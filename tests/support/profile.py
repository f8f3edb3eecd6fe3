"""Calls the `profile` tool and splits its reply into lines."""

import re

from support.client import serve


async def call_profile(db, table="t", settings=None, **arguments):
    """Return the text of each column line by column name, and the `heading` and the `notes`."""
    async with serve(db, **settings or {}) as agent:
        heading, *lines = (await agent.call("profile", table=table, **arguments)).split("\n")
    if db.engine == "trino":  # Trino's distinct counts are marked approximate, but are exact for so few rows.
        lines = [re.sub(r"~(\d+ distinct)", r"\1", line) for line in lines]
    notes = " ".join(line for line in lines if line.startswith("note:"))
    lines_by_column = {line.split()[0].strip('"`:'): line.partition(": ")[2] for line in lines}
    return {"heading": heading, "notes": notes} | lines_by_column
