"""Assertions on the notes that `query` adds to a result."""

import json

from support.client import serve


async def fetch_notes(agent, sql):
    """Return the notes of the reply to `sql`."""
    return json.loads(await agent.query(sql, format="json"))["notes"]


async def assert_notes(db, expected_by_sql, **settings):
    """Assert that each query gets exactly one note with the expected text or, for None, no note."""
    async with serve(db, **settings) as agent:
        notes_by_sql = {sql: await fetch_notes(agent, sql) for sql in expected_by_sql}
    for sql, expected in expected_by_sql.items():
        notes = notes_by_sql[sql]
        assert [expected in note for note in notes] == [True] if expected else not notes, (sql, notes)
