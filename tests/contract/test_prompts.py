import pytest
from mcp import MCPError

from support.client import serve

PROMPTS = ["analyze", "explore", "trend", "quality"]


@pytest.fixture(scope="module")
def shop_db(module_db):
    module_db.run(
        "CREATE TABLE visits (id int, page varchar(9), seen_on date)",
        "INSERT INTO visits VALUES (1, 'home', '2020-01-01'), (2, '', '2020-01-03'), (3, NULL, '2020-01-03')",
        "CREATE TABLE suppliers (id int, city varchar(9))",
    )
    return module_db


@pytest.mark.parametrize("name", PROMPTS)
async def test_each_prompt_includes_current_schema_within_max_bytes(shop_db, name):
    async with serve(shop_db) as agent:
        text = await agent.get_prompt(name)
    assert "seen_on date" in text and "suppliers" in text and "language that I write in" in text
    async with serve(shop_db, max_bytes=1200) as agent:
        assert len((await agent.get_prompt(name)).encode()) <= 1200


@pytest.mark.requires("cheap_reads")
async def test_table_argument_adds_data_for_that_table(shop_db):
    async with serve(shop_db) as agent:
        trend = await agent.get_prompt("trend", table="VISITS", column="seen_on")
        quality = await agent.get_prompt("quality", table="visits")
        assert await agent.call("trend", table="visits", time_column="seen_on") in trend
        assert await agent.call("profile", table="visits") in quality
        assert "suppliers" not in trend + quality
        assert "Not read: " in await agent.get_prompt("trend", table="suppliers")
        assert "seen_on" not in await agent.get_prompt("explore", topic="supplier")


async def test_misspelled_table_error_suggests_nearest_name(shop_db):
    async with serve(shop_db) as agent:
        with pytest.raises(MCPError, match="Nearest: visits"):
            await agent.get_prompt("analyze", table="vists")


@pytest.mark.engines("sqlite", "postgres", "mysql", "mariadb")
async def test_analyze_prompt_includes_health_findings(db):
    db.run("CREATE TABLE t (id int PRIMARY KEY, a int)", "CREATE INDEX one ON t (a)", "CREATE INDEX two ON t (a)")
    async with serve(db) as agent:
        assert "DROP INDEX" in await agent.get_prompt("analyze", table="t")
