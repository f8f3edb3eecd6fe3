"""Covers each private PyMySQL name that driver.py uses. For TLS and logins, see test_tls and test_connections."""

import threading
from contextlib import closing

import pytest
from pymysql import MySQLError
from pymysql.constants import CLIENT, FIELD_TYPE

from dbmcp.engines.common.access import LoginAttempt
from dbmcp.engines.mysql.connection_config import parse_connection_config
from dbmcp.engines.mysql.driver import ProtocolClient, decode_text


@pytest.fixture
def client(mysql_db):
    with closing(
        ProtocolClient(parse_connection_config(mysql_db.url + "?connect_timeout=1"), LoginAttempt())
    ) as client:
        yield client


def fetch_rows(client, sql):
    return list(client.iter_rows([decode_text] * len(client.send_query(sql))))


def test_query_returns_columns_rows_and_counts(client):
    (column,) = client.send_query("SELECT 1 / 0 AS `é`")
    assert (column.name, column.type_code) == ("é", FIELD_TYPE.NEWDECIMAL)
    assert (list(client.iter_rows([decode_text])), client.warning_count, client.has_pending_result) == (
        [[None]],
        1,
        False,
    )
    client.send_query("CREATE TABLE t (n int)")
    client.send_query("INSERT INTO t VALUES (1), (2)")
    assert client.affected_rows == 2
    assert "Records: 2" in client.info_message
    assert fetch_rows(client, "SELECT connection_id()") == [[str(client.connection_id)]]


def test_invalid_utf8_bytes_are_backslash_escaped(client):
    assert fetch_rows(client, "SELECT 'a', x'62ff'") == [["a", "b\\xff"]]


def test_error_during_row_streaming_is_raised_and_client_stays_usable(client):
    client.send_query("CREATE TABLE t AS SELECT 1 AS n UNION SELECT 2")
    with pytest.raises(MySQLError, match="more than 1 row"):
        fetch_rows(client, "SELECT (SELECT n FROM t WHERE n <= outer_t.n) FROM t AS outer_t")
    assert fetch_rows(client, "SELECT 1") == [["1"]]


def test_reset_session_clears_user_variables(client):
    client.send_query("SET @a = 1")
    client.reset_session()
    assert fetch_rows(client, "SELECT @a") == [[None]]


def test_login_sends_no_set_and_disables_local_files_and_multi_statements(client):
    assert fetch_rows(client, "SHOW SESSION STATUS LIKE 'Com_set_option'") == [["Com_set_option", "0"]]
    assert not client._driver.client_flag & (CLIENT.LOCAL_FILES | CLIENT.MULTI_STATEMENTS)


def test_escape_literal_follows_session_sql_mode(client):
    for mode in ("NO_BACKSLASH_ESCAPES", ""):
        client.send_query(f"SET sql_mode = '{mode}'")
        assert fetch_rows(client, "SELECT " + client.escape_literal("\\'")) == [["\\'"]]


def test_read_ignores_connect_timeout_and_fails_on_socket_shutdown(client):
    timer = threading.Timer(1.2, client.shut_down_socket)
    timer.start()
    with pytest.raises(MySQLError, match="Lost connection") as exc_info:
        fetch_rows(client, "SELECT SLEEP(3)")
    assert "timed out" not in str(exc_info.value)
