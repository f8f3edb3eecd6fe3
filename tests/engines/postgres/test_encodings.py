"""Databases whose encoding is not UTF-8."""

import psycopg
import pytest

from support.client import serve
from support.temporary_database_postgres import TemporaryPostgresDatabase


class EncodedTemporaryDatabase(TemporaryPostgresDatabase):
    def __init__(self, encoding):
        super().__init__()
        self._encoding = encoding

    def create(self):
        options = f"ENCODING '{self._encoding}' TEMPLATE template0 LC_COLLATE 'C' LC_CTYPE 'C'"
        self._run_on_server(f'CREATE DATABASE "{self.name}" {options}')

    def connect(self, autocommit=False):
        return psycopg.connect(self.url, autocommit=autocommit, client_encoding="UTF8")


@pytest.mark.parametrize(
    ("encoding", "escaped_bytes", "expected"),
    [
        ("LATIN1", r"caf\351", "café"),
        ("EUC_JP", r"\303\343", "茶"),
        ("SQL_ASCII", r"caf\303\251", "café"),
        ("SQL_ASCII", r"caf\351", r"caf\xe9"),
    ],
)
async def test_every_tool_decodes_database_encoding(encoding, escaped_bytes, expected, tmp_path):
    with EncodedTemporaryDatabase(encoding) as db:
        db.run(
            f"""
            CREATE TABLE sale (id int PRIMARY KEY, item text CHECK (item <> E'{escaped_bytes}!'), sold_on date);
            INSERT INTO sale SELECT n, E'{escaped_bytes}', date '2025-01-01' + n % 3 FROM generate_series(1, 60) n;
            CREATE INDEX ON sale (lower(item)) WHERE item <> E'{escaped_bytes}?';
            CREATE VIEW chosen AS SELECT id FROM sale WHERE item = E'{escaped_bytes}';
            COMMENT ON TABLE sale IS E'about {escaped_bytes}';
            ANALYZE sale;
            """
        )
        async with serve(db, export_dir=tmp_path, allow_writes=True) as agent:
            assert await agent.query_value("SELECT max(item) FROM sale") == expected
            details = await agent.call("schema", tables=["sale"])
            assert f"about {expected}" in details
            assert f"{expected}!" in details
            assert expected in (await agent.call("profile", table="sale")).replace("\\\\", "\\")
            assert expected in await agent.call("trend", table="sale", by="item")
            assert expected in await agent.call("explain", sql="SELECT * FROM chosen", analyze=True)
            assert "no problems found" in await agent.call("health")
            assert expected in await agent.call("execute", sql="DELETE FROM sale WHERE id = 1 RETURNING item")
            await agent.call("export", sql="SELECT DISTINCT item FROM sale", file="out.csv")
            assert (tmp_path / "out.csv").read_text("utf-8-sig").split() == ["item", expected]


async def test_invalid_bytes_in_identifier_do_not_affect_other_tables():
    with EncodedTemporaryDatabase("SQL_ASCII") as db:
        db.run(
            r"""
            CREATE TABLE good AS SELECT 1 AS n;
            DO $$ BEGIN
                EXECUTE format('CREATE TABLE odd AS SELECT 2 AS %I', E'pr\351nom');
                EXECUTE format('CREATE FUNCTION %I() RETURNS int LANGUAGE sql AS ''SELECT 1''', E'f\351');
            END $$;
            """
        )
        async with serve(db) as agent:
            assert r"pr\xe9nom" in await agent.call("schema")
            assert (await agent.query("SELECT * FROM odd")).startswith("pr\\xe9nom\n2\n")
            assert await agent.query_value("SELECT abs(n) FROM good") == "1"


async def test_untranslatable_character_fails_only_queries_that_read_it():
    with EncodedTemporaryDatabase("WIN1252") as db:
        db.run(r"CREATE TABLE t AS SELECT E'a\201' AS item; COMMENT ON TABLE t IS E'\201'; ANALYZE t")
        async with serve(db) as agent:
            schema = await agent.call("schema")
            assert "item text" in schema
            assert "comments could not be read" in schema
            assert "convert_to(column, getdatabaseencoding())" in await agent.call_for_error(
                "query", sql="SELECT item FROM t"
            )
            assert await agent.query_value("SELECT convert_to(item, getdatabaseencoding()) FROM t") == "0x6181"
