"""`dbmcp demo`: starts the real server, and makes the tool calls of an agent that is asked about sign-ups."""

import asyncio
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

from dbmcp.cli.demo_database import OUTAGE_DAYS, create_temporary_demo_database
from dbmcp.cli.lifecycle import resume_garbage_collection
from dbmcp.mcp_server.client import start_server_subprocess


def run_demo_command() -> None:
    """Build the demo database, and print the tool calls and their replies."""
    resume_garbage_collection()
    with create_temporary_demo_database() as (path, notes_path):
        asyncio.run(_print_demo_conversation(path, notes_path))


async def _print_demo_conversation(path: Path, notes_path: Path) -> None:
    today = datetime.now(UTC).date()
    outage = {"start": str(today - timedelta(days=OUTAGE_DAYS)), "end": str(today - timedelta(days=1))}
    calls_by_question = {
        "How did sign-ups go in the last 30 days?": {
            "schema": {},
            "trend": {"table": "users", "start": "last 30 days"},
        },
        "Why did they fall?": {"compare": {"table": "users", **outage}},
        "And how is revenue?": {"trend": {"metric": "revenue", "start": "last 4 full weeks"}},
    }
    async with start_server_subprocess("serve", str(path), "--notes", str(notes_path)) as call_tool:
        for question, calls in calls_by_question.items():
            print(f"User: {question}")
            for tool, arguments in calls.items():
                print(f"\nAgent calls {tool} {json.dumps(arguments)}\n")
                print(await call_tool(tool, arguments))
            print()
    print("To ask your own questions, give a host the command: dbmcp-sqlite --demo")
