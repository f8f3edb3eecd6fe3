"""Build the demo shop as a SQLite file, and copy it to a PostgreSQL and a MySQL database. Existing data is kept.

python seed.py FILE POSTGRES_URL MYSQL_URL
"""

import asyncio
import sys
from datetime import UTC, datetime
from pathlib import Path

from sqlalchemy import Connection, MetaData, String, Text, create_engine, make_url
from sqlalchemy.ext.asyncio import create_async_engine

from dbmcp.cli.demo_database import build_demo_database


def copy_shop(target: Connection, file: Path) -> None:
    """Create the tables of the SQLite `file` in `target`, and copy the rows of each table that is empty there."""
    metadata = MetaData()
    with create_engine(f"sqlite:///{file}").connect() as source:
        metadata.reflect(source)
        for table in metadata.tables.values():
            for column in table.columns:
                # MySQL cannot index TEXT.
                column.type = String(100) if isinstance(column.type, Text) else column.type.as_generic()
                column.nullable = column.nullable and not column.primary_key
        metadata.create_all(target)
        for table in metadata.sorted_tables:
            if not target.execute(table.select().limit(1)).first():
                target.execute(table.insert(), [row._asdict() for row in source.execute(table.select())])


async def copy_to_postgres(url: str, file: Path) -> None:
    engine = create_async_engine(make_url(url).set(drivername="postgresql+asyncpg"))
    async with engine.begin() as target:
        await target.run_sync(copy_shop, file)
        await target.exec_driver_sql("ANALYZE")
    await engine.dispose()


def main(path: str, postgres_url: str, mysql_url: str) -> None:
    if not (file := Path(path)).exists():
        build_demo_database(file, datetime.now(UTC))
    asyncio.run(copy_to_postgres(postgres_url, file))
    with create_engine(make_url(mysql_url).set(drivername="mysql+pymysql")).begin() as target:
        copy_shop(target, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
