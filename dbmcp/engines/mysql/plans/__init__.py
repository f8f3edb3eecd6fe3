"""Fetches a query plan in the EXPLAIN format that the server supports."""

from dataclasses import replace

from dbmcp.engines.common.pool import Pool
from dbmcp.engines.mysql.connection import Connection
from dbmcp.engines.mysql.plans import mariadb_json, mysql_json, mysql_tree
from dbmcp.errors import UnsupportedFeatureError
from dbmcp.guard import Statement
from dbmcp.model.plans import Plan

MIN_TREE_FORMAT_VERSION = (8, 0, 21)  # the first version in which EXPLAIN ANALYZE accepts FORMAT


async def explain_statement(pool: Pool[Connection], statement: Statement, analyze: bool) -> Plan:
    """Return the plan of `statement`, measured if `analyze` is true. Raise UnsupportedFeatureError on TiDB."""

    async def fetch_plan(connection: Connection) -> Plan:
        server = connection.server_info
        if server.variant == "TiDB":
            raise UnsupportedFeatureError("explain cannot read TiDB's plans. Send EXPLAIN to query.")
        if server.is_mariadb:
            prefix = "ANALYZE FORMAT=JSON" if analyze else "EXPLAIN FORMAT=JSON"
            parse_plan = mariadb_json.parse_plan
        elif server.version >= MIN_TREE_FORMAT_VERSION:
            prefix = "EXPLAIN ANALYZE FORMAT=TREE" if analyze else "EXPLAIN FORMAT=TREE"
            parse_plan = mysql_tree.parse_plan
        else:
            prefix = "EXPLAIN FORMAT=JSON"
            parse_plan = mysql_json.parse_plan
        rows = await connection.fetch_with_prefix(prefix, statement)
        plan = parse_plan(str(rows[0][0]))
        if analyze and "ANALYZE" not in prefix:
            return replace(plan, notes=[f"estimates only: analyze needs MySQL 8.0.21, and this is {server.product}"])
        return plan

    return await pool.run_with_connection(fetch_plan)
