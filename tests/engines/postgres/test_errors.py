from support.client import serve

MARKER = "zq7marker"


async def test_error_in_view_or_trigger_does_not_quote_hidden_value(postgres_db):
    postgres_db.run(
        f"CREATE TABLE t (id int, pin text); INSERT INTO t VALUES (1, '{MARKER}')",
        "CREATE VIEW v AS SELECT id, pin::int + random() AS noisy FROM t",
        "CREATE FUNCTION no() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE 'locked %', OLD; END$$",
        "CREATE TRIGGER no BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION no()",
    )
    async with serve(postgres_db, hide=["t.pin"], allow_writes=True) as agent:
        assert await agent.call_for_error("query", sql="SELECT id FROM v") == "invalid input syntax for type integer: …"
        error = await agent.call_for_error("execute", sql="UPDATE t SET id = 2 WHERE id = 1")
        assert "withheld" in error and MARKER not in error
        assert '"typo"' in await agent.call_for_error("query", sql="SELECT id FROM t WHERE id = 'typo'")
