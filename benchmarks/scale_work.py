"""The requests and datasets of scale.py. Each `{n}` in a request is replaced by a unique number."""

from typing import NamedTuple

from support.large_databases import load_large_tables, load_many_tables


class Request(NamedTuple):
    label: str
    method: str
    params: dict
    flags: tuple[str, ...] = ()


def build_tool_call(label, name, *flags, **arguments):
    return Request(label, "tools/call", {"name": name, "arguments": arguments}, flags)


def build_resource_request(uri):
    return Request(f"resource {uri}", "resources/read", {"uri": uri})


def build_prompt_request(name, **arguments):
    label = f"prompt {name}" + "".join(f", {argument}" for argument in arguments)
    return Request(label, "prompts/get", {"name": name, "arguments": arguments})


def build_completion_request(argument, prefix, **other_arguments):
    params = {
        "ref": {"type": "ref/prompt", "name": "trend"},
        "argument": {"name": argument, "value": prefix},
        "context": {"arguments": other_arguments},
    }
    return Request(f"completion of a {argument}", "completion/complete", params)


def build_table_prompt_requests(table):
    return [build_prompt_request(name, table=table) for name in ("analyze", "trend", "quality")]


def load_wide_table(db, column_count):
    """Create the table `wide` with `column_count` columns and 10,000 rows."""
    templates = [
        ("INTEGER", "n * {} % 997"),
        ("VARCHAR(2)", "n % 7"),
        ("DECIMAL(8, 2)", "n % {}"),
        ("SMALLINT", "n % 3"),
    ]
    columns = {index: templates[index % len(templates)] for index in range(2, column_count)}
    definitions = ", ".join(f"column_{index} {column_type}" for index, (column_type, _) in columns.items())
    values = ", ".join(expression.format(index) for index, (_, expression) in columns.items())
    db.run(
        f"CREATE TABLE wide (id INTEGER PRIMARY KEY, created_on DATE, {definitions})",
        f"INSERT INTO wide SELECT n, '2025-01-01', {values} FROM {db.build_series_sql(10_000)}",
    )
    db.analyze()


# Each loader takes an empty database and the scale, which is 1 or 10.
DATASET_LOADERS = {
    "tables": lambda db, scale: load_many_tables(db, 1000 * scale),
    "columns": lambda db, scale: load_wide_table(db, 100 * scale),
    "rows": lambda db, scale: load_large_tables(db, 100_000 * scale, 1_000_000 * scale),
}


def build_table_requests(scale):
    join_sql = "SELECT sum(a.amount) FROM table_7 a JOIN table_14 b ON b.parent_id = a.id WHERE b.quantity = {n}"
    return [
        build_tool_call("schema", "schema"),
        build_tool_call("schema, max_bytes lifted", "schema", "--max-bytes", "20000000"),
        build_tool_call("schema, one table", "schema", tables=["table_7"]),
        build_tool_call("schema, search", "schema", search="status {n} and its amount"),
        build_tool_call("query", "query", sql="SELECT * FROM table_7 WHERE id = {n}"),
        build_tool_call("query, sum over a join", "query", sql=join_sql),
        build_tool_call("query, with hide", "query", "--hide", "*.note", sql="SELECT name FROM table_7 WHERE id = {n}"),
        build_tool_call("query, misspelt table", "query", sql="SELECT * FROM tabel_7 WHERE id = {n}"),
        build_tool_call("profile", "profile", table="table_7"),
        build_tool_call("trend", "trend", table="table_7", where="id > {n}"),
        build_tool_call("explain", "explain", sql=join_sql),
        build_tool_call("execute", "execute", sql="DELETE FROM table_700 WHERE id = {n}"),
        build_tool_call("health", "health"),
        build_resource_request("schema"),
        build_resource_request("schema/table_7"),
        build_prompt_request("analyze"),
        build_prompt_request("explore", topic="amount"),
        build_prompt_request("quality"),
        build_completion_request("table", "table_7"),
        build_completion_request("column", "", table="table_7"),
    ]


def build_column_requests(scale):
    return [
        build_tool_call("schema", "schema"),
        build_tool_call("schema, one table", "schema", tables=["wide"]),
        build_tool_call("schema, search", "schema", search="column {n}"),
        build_tool_call("query", "query", sql="SELECT * FROM wide WHERE id > {n}"),
        build_tool_call(
            "query, with hide", "query", "--hide", "wide.column_9", sql="SELECT column_8 FROM wide WHERE id = {n}"
        ),
        build_tool_call("query, misspelt column", "query", sql="SELECT colunm_8 FROM wide WHERE id = {n}"),
        build_tool_call("profile", "profile", table="wide"),
        build_tool_call("trend", "trend", table="wide", where="id > -{n}"),
        build_tool_call("explain", "explain", sql="SELECT * FROM wide WHERE column_8 = {n}"),
        build_tool_call("export", "export", sql="SELECT * FROM wide WHERE id > -{n}", file="{n}.csv"),
        build_tool_call("health", "health"),
        *build_table_prompt_requests("wide"),
        build_completion_request("column", "col", table="wide"),
    ]


def build_row_requests(scale):
    join_sql = "SELECT country, sum(amount + {n}) FROM orders JOIN users ON users.id = user_id GROUP BY country"
    selective_sql = "SELECT * FROM orders WHERE status = 'refunded' AND amount = {n}"
    return [
        build_tool_call("schema", "schema"),
        build_tool_call("schema, one table", "schema", tables=["orders"]),
        build_tool_call("query, SELECT *", "query", sql="SELECT * FROM orders WHERE id > -{n}"),
        build_tool_call(
            "query, aggregate", "query", sql="SELECT status, sum(amount + {n}) FROM orders GROUP BY status"
        ),
        build_tool_call("query, aggregate over a join", "query", sql=join_sql),
        build_tool_call(
            "query, misspelt value", "query", sql="SELECT * FROM orders WHERE status = 'Payed' AND id > {n}"
        ),
        build_tool_call("profile", "profile", table="orders"),
        build_tool_call("trend", "trend", table="orders", value="sum(amount + {n})"),
        build_tool_call(
            "trend, one month", "trend", table="orders", value="sum(amount + {n})", start="2025-03", end="2025-03"
        ),
        build_tool_call("trend, by", "trend", table="orders", value="sum(amount + {n})", by="status"),
        build_tool_call("trend, average by", "trend", table="orders", value="avg(amount + {n})", by="status"),
        build_tool_call("explain", "explain", sql=selective_sql),
        build_tool_call("explain, analyze", "explain", sql=selective_sql, analyze=True),
        build_tool_call("execute", "execute", sql="UPDATE orders SET quantity = 9 WHERE id = {n}", dry_run=True),
        build_tool_call("health", "health"),
        *build_table_prompt_requests("orders"),
    ]


def build_statement_requests(scale):
    def repeat_template(template, separator):
        """Return numbered copies of `template`, joined by `separator`, of about 20 KB times `scale`."""
        count = 20_000 * scale // len(template.format(100_000) + separator)
        return separator.join(template.format(100_000 + number) for number in range(count))

    in_list_sql = "SELECT id, name FROM users WHERE id IN ({n}, " + repeat_template("{}", ", ") + ")"
    case_sql = f"SELECT CASE {repeat_template('WHEN id = {0} THEN abs(id - {0})', ' ')} END FROM users WHERE id = {{n}}"
    values = repeat_template("(9{0}, 'Someone {{n}}', 'someone{0}@example.com', 'US', '2025-01-01')", ", ")
    hide_flags = ("--hide", "users.email")
    return [
        build_tool_call("query, IN list", "query", sql=in_list_sql),
        build_tool_call("query, IN list, with hide", "query", *hide_flags, sql=in_list_sql),
        build_tool_call("query, CASE", "query", sql=case_sql),
        build_tool_call("query, CASE, with hide", "query", *hide_flags, sql=case_sql),
        build_tool_call(
            "query, one long text",
            "query",
            sql=f"SELECT id FROM users WHERE id = {{n}} AND name <> '{repeat_template('{}', ' ')}'",
        ),
        build_tool_call("query, syntax error", "query", sql=f"{in_list_sql} ORDER id"),
        build_tool_call("explain, IN list", "explain", sql=in_list_sql),
        build_tool_call("explain, CASE", "explain", sql=case_sql),
        build_tool_call("trend, of a SELECT", "trend", table=in_list_sql.replace("name", "created_at")),
        build_tool_call(
            "execute, INSERT",
            "execute",
            "--max-affected-rows",
            "10000",
            sql=f"INSERT INTO users VALUES {values}",
            dry_run=True,
        ),
    ]


def build_export_requests(scale):
    sql = f"SELECT * FROM orders WHERE id > -{{n}} AND id <= {100_000 * scale}"
    return [
        build_tool_call(f"export, {suffix}", "export", sql=sql, file=f"{{n}}.{suffix}")
        for suffix in ("csv", "jsonl", "xlsx")
    ]


def build_light_requests():
    """Return each tool, resource, prompt and completion, as requests that take little time in the database."""
    join_sql = "SELECT sum(amount) FROM orders JOIN users ON users.id = user_id WHERE users.id = {n}"
    return [
        build_tool_call("query", "query", sql="SELECT id, name FROM users WHERE id = {n}"),
        build_tool_call("query, sum over a join", "query", sql=join_sql),
        build_tool_call("query, three statements", "query", sql="; ".join(f"SELECT {digit}, {{n}}" for digit in "123")),
        build_tool_call("query, misspelt column", "query", sql="SELECT nmae FROM users WHERE id = {n}"),
        build_tool_call("schema", "schema"),
        build_tool_call("schema, one table", "schema", tables=["users"]),
        build_tool_call("schema, search", "schema", search="orders by country {n}"),
        build_tool_call("profile", "profile", table="users"),
        build_tool_call("trend", "trend", table="users", where="id > -{n}"),
        build_tool_call("compare", "compare", table="users", where="id > -{n}"),
        build_tool_call("trend, by, chart", "trend", table="users", where="id > -{n}", by="country", chart=True),
        build_tool_call("explain", "explain", sql="SELECT id FROM users WHERE name = 'User {n}'"),
        build_tool_call("health", "health"),
        build_tool_call("export", "export", sql="SELECT id, name FROM users WHERE id > {n} LIMIT 1000", file="{n}.csv"),
        build_tool_call("execute", "execute", sql="UPDATE orders SET quantity = 9 WHERE id = {n}", dry_run=True),
        build_resource_request("schema"),
        build_resource_request("schema/users"),
        build_prompt_request("explore"),
        *build_table_prompt_requests("users"),
        build_completion_request("table", "us"),
        build_completion_request("column", "", table="users"),
    ]
