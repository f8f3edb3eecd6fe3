import socket
import traceback
from urllib.parse import quote

import pytest

from dbmcp.errors import DatabaseUnavailableError, RequestError
from support import async_wait_until, find_free_port

PASSWORDS = ["p@ss#w/rd?%", "100%zz", "密码 é'\"\\"]


async def get_connection_error(database):
    with pytest.raises(DatabaseUnavailableError) as exc_info:
        await database.run_query("SELECT 1")
    assert "MARKER" not in "".join(traceback.format_exception(exc_info.value))
    return str(exc_info.value)


async def test_url_formats_of_other_drivers_connect(dedicated_db, dedicated_server, connect):
    login, address, name = f"root:{dedicated_server.password}", f"127.0.0.1:{dedicated_server.port}", dedicated_db.name
    for url in [
        f"mariadb://{login}@{address}/{name}",
        f"mysql+pymysql://{login}@{address}/{name}?charset=utf8mb4",
        f"mysql://{login}@tcp({address})/{name}?parseTime=true",
        f"jdbc:mysql://{address}/{name}?user=root&password={dedicated_server.password}&useSSL=false&serverTimezone=UTC",
    ]:
        assert await connect(url).fetch_value("SELECT database()") == name
    binary_collation_database = connect(f"{dedicated_db.url}?collation=utf8mb4_bin")
    assert await binary_collation_database.fetch_value("SELECT 'a' = 'A'") == "0"


async def test_unix_socket_urls_connect(dedicated_db, dedicated_server, connect):
    login, path = f"mysql://root:{dedicated_server.password}", dedicated_server.socket
    for url in [
        f"{login}@localhost:{dedicated_server.port}/{dedicated_db.name}?socket={path}",
        f"{login}@/{dedicated_db.name}?unix_socket={path}",
        f"{login}@{quote(str(path), safe='')}/{dedicated_db.name}",
    ]:
        assert (await connect(url).get_account()).encryption == "none (Unix socket)"


async def test_empty_target_uses_option_file_and_environment(
    dedicated_db, dedicated_server, connect, home_directory, monkeypatch
):
    (home_directory / ".my.cnf").write_text(
        f"[client]\nuser=root\npassword='{dedicated_server.password}'\nsocket={dedicated_server.socket}"
    )
    assert (await connect("").get_account()).encryption == "none (Unix socket)"
    for name, value in {"HOST": "127.0.0.1", "TCP_PORT": dedicated_server.port, "DATABASE": dedicated_db.name}.items():
        monkeypatch.setenv(f"MYSQL_{name}", str(value))
    assert (await connect("").get_account()).encryption == "none"
    assert await connect("").fetch_value("SELECT database()") == dedicated_db.name


@pytest.mark.parametrize("password", PASSWORDS)
async def test_special_character_password_logs_in_with_cold_cache_and_no_tls(
    dedicated_db, dedicated_server, connect, password
):
    literal = password.replace("\\", "\\\\").replace("'", "''")
    dedicated_db.run(f"CREATE USER {dedicated_db.name} IDENTIFIED BY '{literal}'")
    for url_password in (password, quote(password, safe="")):
        dedicated_db.run("FLUSH PRIVILEGES")  # empties caching_sha2_password's cache
        account = await connect(
            f"mysql://{dedicated_db.name}:{url_password}@127.0.0.1:{dedicated_server.port}"
        ).get_account()
        assert (account.user, account.encryption) == (f"{dedicated_db.name}@%", "none")


async def test_connection_error_names_its_cause(dedicated_server, connect):
    address = f"127.0.0.1:{dedicated_server.port}"
    assert "Login failed" in await get_connection_error(connect(f"mysql://root:MARKER@{address}"))
    assert "No such database" in await get_connection_error(connect(f"{dedicated_server.url}/nowhere"))
    assert "Cannot reach" in await get_connection_error(connect(f"mysql://root:MARKER@127.0.0.1:{find_free_port()}"))
    assert "Cannot reach" in await get_connection_error(
        connect(f"mysql://root:MARKER@/?socket={dedicated_server.directory}/none.sock")
    )
    assert "TLS" in await get_connection_error(connect(f"{dedicated_server.url}?ssl-mode=REQUIRED"))


async def test_unresponsive_port_is_reported_as_unreachable(connect):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"mysql://root:MARKER@127.0.0.1:{listener.getsockname()[1]}?connect_timeout=1"
        assert "Cannot reach" in await get_connection_error(connect(url))


async def test_reconnects_after_server_restart(dedicated_db, dedicated_server, connect):
    database = connect(dedicated_db.url)
    await database.run_query("SELECT 1")
    dedicated_server.stop()
    try:
        assert "Cannot reach" in await get_connection_error(database)
    finally:
        dedicated_server.start()
    assert await database.fetch_value("SELECT 1") == "1"


async def test_idle_connection_closed_by_server_is_replaced(dedicated_db, connect, set_global_variable):
    set_global_variable("wait_timeout", 1)
    database = connect(dedicated_db.url)
    connection_id = await database.fetch_value("SELECT connection_id()")
    await async_wait_until(
        lambda: not dedicated_db.fetch_rows(f"SELECT 1 FROM information_schema.processlist WHERE id = {connection_id}")
    )
    assert await database.fetch_value("SELECT connection_id()") != connection_id


async def test_read_only_instructions_create_read_only_account(dedicated_db, dedicated_server, connect):
    dedicated_db.run("CREATE TABLE t (id int); CREATE VIEW v AS SELECT id FROM t")
    wildcard_match = dedicated_db.name.replace("_", "x")
    admin_account = await connect(dedicated_db.url).get_account()
    assert "*.*" in admin_account.write_access
    dedicated_db.run(
        admin_account.read_only_instructions,
        f"CREATE DATABASE {wildcard_match}; CREATE TABLE {wildcard_match}.t (id int)",
    )
    try:
        reader = connect(
            f"mysql://dbmcp_reader:choose-a-password@127.0.0.1:{dedicated_server.port}/{dedicated_db.name}"
        )
        assert (await reader.get_account()).write_access == ""
        assert (await reader.get_catalog()).find_tables_by_name("v")[0].definition
        with pytest.raises(RequestError, match="denied"):
            await reader.run_query(f"SELECT * FROM {wildcard_match}.t")
    finally:
        dedicated_db.run(f"DROP USER dbmcp_reader; DROP DATABASE {wildcard_match}")


async def test_write_access_includes_column_privilege_granted_through_role(dedicated_db, dedicated_server, connect):
    if dedicated_server.flavor == "mysql-oldest":
        pytest.skip("MySQL 5.7 has no roles")
    name = dedicated_db.name
    dedicated_db.run(
        f"CREATE TABLE t (a int, b int); CREATE USER {name}; CREATE ROLE r{name}; GRANT r{name} TO {name}",
        f"GRANT SELECT (a, b), UPDATE (a, b) ON t TO r{name}",
        f"SET DEFAULT ROLE r{name} {dedicated_db.select_for_engine(mysql='TO', mariadb='FOR')} {name}",
    )
    database = connect(f"mysql://{name}@127.0.0.1:{dedicated_server.port}/{name}")
    for _ in range(2):  # The role stays active after the session reset between calls.
        assert await database.fetch_value("SELECT count(a) FROM t") == "0"
    assert (await database.get_account()).write_access == f"UPDATE on `{name}`.`t`"
