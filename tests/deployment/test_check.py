import re
import socket
import sqlite3
import subprocess
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from support import find_free_port
from support.client import get_command_path
from support.local_sshd import LocalSshd
from support.platforms import posix_only


def run_check(*arguments):
    process = subprocess.run(
        [get_command_path("dbmcp"), "check", *map(str, arguments)], capture_output=True, encoding="utf-8"
    )
    assert "Traceback" not in process.stderr
    return process.returncode, process.stdout + process.stderr


def test_check_reports_account_and_runs_saved_queries(db, write_config_file, tmp_path):
    db.run("CREATE TABLE t (id INT, day DATE)", "CREATE TABLE u (id INT)", "INSERT INTO t VALUES (987654, NULL)")
    (tmp_path / "notes.md").write_text("A user is active if…", encoding="utf-8-sig")
    text = f"""
        [databases.main]
        url = "{db.url}"
        hide = ["u"]
        notes = "notes.md"
        export_dir = "not/yet/made"
        [queries.recent]
        sql = "SELECT id FROM t WHERE day > :since OR id > :low OR :all LIMIT :n"
        params = {{ since = {{}}, low.type = "number", all.type = "boolean", n.type = "integer" }}
    """
    status, output = run_check("--config", write_config_file(text))
    assert status == 0, output
    product_name = db.select_for_engine(
        sqlite="SQLite", postgres="PostgreSQL", mysql="MySQL", mariadb="MariaDB", trino="Trino", duckdb="DuckDB"
    )
    assert re.search(rf"version: {product_name} \d", output)
    for expected in ("TLS: ", "tables visible: 1\n", "query recent: ok", "All checks passed."):
        assert expected in output
    assert db.select_for_engine(duckdb="could write: no", default="could write: yes") in output
    if db.engine != "duckdb":
        assert db.select_for_engine(sqlite="only read the file", trino='"read-only"', default="GRANT ") in output
    if password := urlsplit(db.url).password:
        assert f"user: {urlsplit(db.url).username}" in output and password not in output
    assert "987654" not in output


def test_check_reports_all_failures_in_one_run(sqlite_db, write_config_file, tmp_path):
    sqlite_db.run("CREATE TABLE t (id INT)")
    (tmp_path / "wide.md").write_text("notes", encoding="utf-16")
    text = f"""
        transport = "http"
        host = "0.0.0.0"
        [databases.files]
        url = "{sqlite_db.url}"
        notes = "absent.md"
        export_dir = "wide.md"
        [databases.typo]
        url = "{sqlite_db.url}"
        hide = ["t.idd"]
        notes = "wide.md"
        [databases.absent]
        url = "absent.db"
        [queries]
        stale = {{ database = "files", sql = "SELECT gone FROM t" }}
        writes = {{ database = "files", sql = "DELETE FROM t WHERE id = 1" }}
        fine = {{ database = "files", sql = "SELECT id FROM t" }}
        orphan = {{ database = "absent", sql = "SELECT 1" }}
    """
    status, output = run_check("--config", write_config_file(text))
    assert status == 1
    for expected in (
        "query stale: FAILED: .*gone",
        "query writes: FAILED: Refused",
        "query fine: ok",
        "notes: FAILED: .*absent.md cannot be read",
        "export_dir: FAILED: .*wide.md",
        "FAILED: The hide pattern .t.idd",
        "notes: FAILED: .*UTF-16",
        "connection: FAILED: .*absent.db",
        "query orphan: not tried",
        "FAILED: .*needs a token",
        "8 checks failed",
    ):
        assert re.search(expected, output), output


@pytest.mark.engines("postgres", "mysql")
def test_failed_login_does_not_print_password(db):
    status, output = run_check(db.url.replace(urlsplit(db.url).password, "hunter2"))
    assert status == 1
    assert "connection: FAILED: login step" in output and "hunter2" not in output


@pytest.mark.parametrize("scheme", ["postgresql", "mysql"])
def test_unresponsive_server_fails_at_timeout(scheme):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        status, output = run_check(f"{scheme}://u:hunter2@127.0.0.1:{listener.getsockname()[1]}/a", "--timeout", "0.5")
    assert status == 1
    assert "connection: FAILED" in output and "hunter2" not in output


def test_check_lists_matches_of_each_pattern(sqlite_db):
    sqlite_db.run(
        "CREATE TABLE users (id int, email text, phone text); CREATE TABLE email_logs (id int)",
        "CREATE VIEW contacts AS SELECT id, phone AS number FROM users; CREATE VIEW recent AS SELECT * FROM email_logs",
    )
    status, output = run_check(sqlite_db.url, "--hide", "*.*email*", "--mask", "users.phone")
    assert status == 0, output
    for expected in (
        "hide *.*email*: 1 whole table: email_logs\n",
        "hide *.*email*: 1 column: users.email\n",
        "mask users.phone: 1 column: users.phone\n",
        "also hidden: 1 whole table: recent\n",
        "also masked: 1 column: contacts.number\n",
    ):
        assert expected in output


@pytest.mark.requires("cheap_reads")
def test_check_reports_each_stale_rule_and_example_with_its_line(db, tmp_path):
    db.run("CREATE TABLE orders (id INT, kind VARCHAR(9), total INT)")
    lines = [
        ("## orders", ""),
        ("- filter: `kind <> 'test'`", ""),
        ("- filter: `knd <> 'test'`", "has no column knd"),
        ("- filter: `no_such_function(id) = 1`", "no_such_function"),
        ("- filter: `1 = 1; DELETE FROM orders`", "one SQL expression"),
        ("- filtr: `id > 0`", "filter"),
        ("- instead: `order_list`", "No table order_list"),
        ("## orders.total", ""),
        ("- per: `kind`", ""),
        ("- per: `currency`", "has no column currency"),
        ("- joins: `orders.number`", "has no column number"),
        ("## dropped", ""),
        ("- filter: `id > 0`", "names no table"),
        ("## revenue", ""),
        ("- table: `orders`", ""),
        ("- value: `total`", "must be an aggregate"),
        ("- time_column: `paid_at`", "has no column paid_at"),
        ("\n```sql\nSELECT id FROM orders\n```", ""),
    ]
    path = tmp_path / "notes.md"
    path.write_text("\n".join(text for text, _ in lines) + "\n```sql\nSELECT gone FROM orders\n```")
    status, output = run_check(db.url, "--notes", path)
    failures = {int(line): text for line, text in re.findall(r"FAILED: .*notes\.md:(\d+): (.*)", output)}
    expected = {number: reason for number, (_, reason) in enumerate(lines, 1) if reason} | {22: "gone"}
    assert status == 1 and failures.keys() == expected.keys(), output
    assert all(reason in failures[number] for number, reason in expected.items()), output


@posix_only
def test_check_names_the_step_that_failed(postgres_db, write_config_file, tmp_path):
    password = urlsplit(postgres_db.url).password
    url = postgres_db.url.replace(f":{password}", "")
    with LocalSshd() as sshd:
        path = write_config_file(f"""
            env_file = ".env"
            ssh = "bastion"
            ssh_config = "{sshd.write_client_config(tmp_path)["ssh_config"]}"
            password_command = "printenv SHOP_PASSWORD"
            [databases]
            good.url = "{url}"
            own_password.url = "{postgres_db.url}"
            no_bastion = {{ url = "{url}", ssh = "bastion:{find_free_port()}" }}
            no_password = {{ url = "{url}", password_command = "false" }}
            no_server.url = "postgresql://app@127.0.0.1:{find_free_port()}"
            no_tls.url = "{url}?sslmode=require"
            no_login = {{ url = "{url}", password_command = "echo wrong" }}
        """)
        status, output = run_check(path)
        assert status == 1 and f"env file: FAILED: cannot read {tmp_path}/.env" in output
        (tmp_path / ".env").write_text(f"SHOP_PASSWORD={password}\nPATH=elsewhere")
        status, output = run_check(path)
    assert status == 1 and password not in output
    for expected in (
        f"env file: {tmp_path}/.env, 2 variables\n  note: the environment overrides its PATH\n",
        "good\n  ssh: through bastion\n  password command: ok\n  version: ",
        "own_password\n  ssh: through bastion\n  password command: not run",
        "no_bastion\n  connection: FAILED: ssh step: ",
        "no_password\n  connection: FAILED: password command step: ",
        "no_server\n  connection: FAILED: 127.0.0.1:",
        "no_tls\n  connection: FAILED: TLS step: ",
        "no_login\n  connection: FAILED: login step: ",
        "5 checks failed.",
    ):
        assert expected in output


def test_check_tries_login_patterns_and_queries_of_each_role(postgres_db, write_config_file):
    postgres_db.run("CREATE TABLE users (id INT, email TEXT)")
    address = postgres_db.url.rpartition("@")[2]
    path = write_config_file(f"""
        databases.shop.url = "{postgres_db.url}"
        queries.emails.sql = "SELECT email FROM users"
        [roles]
        analyst = {{ token = "{"a" * 32}", hide = ["users.email"] }}
        typo = {{ token = "{"b" * 32}", mask = ["users.emial"] }}
        stranger = {{ token = "{"c" * 32}", urls.shop = "postgresql://absent:hunter2@{address}" }}
    """)
    status, output = run_check(path)
    assert status == 1 and "hunter2" not in output
    for expected in (
        "query emails: ok",
        "role analyst\n  tables visible: 1\n  hide users.email: 1 column: users.email\n  query emails: not offered",
        "role typo\n  patterns: FAILED: .*users.emial",
        "role stranger\n  connection: FAILED: login step",
    ):
        assert re.search(expected, output), output


def test_check_reports_unreadable_data_file(tmp_path):
    (tmp_path / "good.csv").write_text("id\n1\n")
    assert run_check("--files", tmp_path)[0] == 0
    (tmp_path / "broken.parquet").write_text("truncated")
    status, output = run_check(tmp_path)
    assert status == 1 and "table broken: FAILED: " in output and "1 check failed." in output


def test_check_passes_with_unreadable_sqlite_table(tmp_path):
    path = tmp_path / "legacy.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("CREATE TABLE good (id); CREATE TABLE cafX (id)")
    path.write_bytes(path.read_bytes().replace(b"cafX", "café".encode("latin-1")))
    status, output = run_check(path)
    assert status == 0 and "tables visible: 2" in output, output
