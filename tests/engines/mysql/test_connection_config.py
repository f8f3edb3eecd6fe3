"""Parsing of URLs, ~/.my.cnf and the MYSQL_* variables. No test here opens a connection."""

import pytest

from dbmcp.engines.mysql.connection_config import parse_connection_config
from dbmcp.engines.mysql.tls import TlsMode
from dbmcp.errors import ConfigurationError

URL = "mysql://app:MARKER@db.example/shop"


@pytest.mark.parametrize(
    ("query", "expected_mode"),
    [
        ("charset=utf8mb4&parseTime=true&connection_limit=5&serverTimezone=UTC", TlsMode.PREFERRED),
        ("useSSL=false&allowPublicKeyRetrieval=true", TlsMode.DISABLED),
        ("ssl-mode=DISABLED", TlsMode.DISABLED),
        ("ssl_disabled=False", TlsMode.PREFERRED),
        ("ssl-mode=REQUIRED", TlsMode.REQUIRED),
        ("sslmode=require", TlsMode.REQUIRED),
        ("ssl=true", TlsMode.REQUIRED),
        ("tls=skip-verify", TlsMode.REQUIRED),
        ("sslaccept=accept_invalid_certs", TlsMode.REQUIRED),
        ('ssl={"rejectUnauthorized":false}', TlsMode.REQUIRED),
        ("ssl-ca={ca}", TlsMode.VERIFY_CA),
        ("ssl-mode=REQUIRED&ssl_ca={ca}", TlsMode.VERIFY_CA),
        ("sslcert={ca}", TlsMode.VERIFY_CA),
        ("useSSL=true&verifyServerCertificate=true", TlsMode.VERIFY_IDENTITY),
        ("sslMode=VERIFY_IDENTITY&useSSL=false", TlsMode.VERIFY_IDENTITY),
        ("sslaccept=strict", TlsMode.VERIFY_IDENTITY),
        ("ssl&ssl-verify-server-cert&charset=utf8", TlsMode.VERIFY_IDENTITY),
        ("tls=true", TlsMode.VERIFY_IDENTITY),
        ("ssl_verify_identity=true", TlsMode.VERIFY_IDENTITY),
        ("sslrootcert=system", TlsMode.VERIFY_IDENTITY),
        ('ssl={"rejectUnauthorized":true}', TlsMode.VERIFY_IDENTITY),
        ("ssl=%7B%22minVersion%22%3A%22TLSv1.2%22%7D", TlsMode.VERIFY_IDENTITY),
    ],
)
def test_tls_options_of_each_driver_map_to_tls_mode(home_directory, query, expected_mode):
    (home_directory / "ca.pem").write_text("a certificate")
    assert parse_connection_config(f"{URL}?{query.replace('{ca}', '~/ca.pem')}").tls.mode is expected_mode


@pytest.mark.parametrize(
    ("target", "expected_message"),
    [
        (URL + "?sessionVariables=sql_mode=ANSI", "sessionVariables"),
        (URL + "?init_command=SET+ROLE+x", "init_command"),
        (URL + "?sslidentity=client.p12", "sslidentity"),
        (URL + "?ssl-crl=list.pem", "ssl-crl"),
        (URL + "?ssl-mode=VERIFY", "VERIFY_IDENTITY"),
        (URL + "?ssl-mode=REQUIRED&ssl-mode=DISABLED", "twice"),
        (URL + "?ssl-mode=VERIFY_IDENTITY&sslMode=DISABLED", "twice"),
        (URL + "?ssl-ca=nowhere.pem", "nowhere.pem"),
        (URL + '?ssl={"ca":"x"}', "cannot take ca"),
        (URL + "?ssl={rejectUnauthorized:true}", "JSON"),
        (URL + "?tls-version=SSLv3", "TLSv1.2"),
        ("mysql://app:MARKER@one,two/shop", "several hosts"),
        ("mysql://app:MARKER@one:99999/shop", "port"),
        ("mysql://app:12/x?MARKER=y@db.example/shop", "%2F"),
        ("shop", "should be a URL"),
        ("", "MYSQL_"),
    ],
)
def test_invalid_target_error_names_problem_and_omits_password(target, expected_message):
    with pytest.raises(ConfigurationError, match=expected_message) as exc_info:
        parse_connection_config(target)
    assert "MARKER" not in str(exc_info.value)


def test_credentials_are_read_from_query_parameters():
    config = parse_connection_config("jdbc:mysql://db.example:3307/shop?user=me@corp&password=p@ss")
    assert (config.address, config.user, config.password) == ("db.example:3307", "me@corp", "p@ss")


def test_connect_timeout_accepts_seconds_and_milliseconds():
    assert parse_connection_config(URL + "?connect_timeout=15").connect_timeout == 15
    assert parse_connection_config(URL + "?connectTimeout=15000").connect_timeout == 15


def test_option_file_supports_groups_includes_quotes_and_comments(home_directory):
    (home_directory / "more.d").mkdir()
    (home_directory / "more.d" / "port.cnf").write_text("[client]\nport=3307")
    lines = [
        "\ufeff# mine",
        "[mysqld]\nuser = mysql",
        "!includedir more.d",
        "[client]\n  user = old\n  user = app   # the reader\nhost=db.example\nsocket=/nowhere.sock",
        '; note\npassword = "p#a\\"s\\\\s%" # quoted\nloose_ssl_mode = required',
        "[mysql]\nno-auto-rehash\nprompt=\\u@\\h>\ndatabase='shop'",
        "[mysqldump]\nuser=backup",
    ]
    (home_directory / ".my.cnf").write_text("\n".join(lines), encoding="utf-8", newline="\r\n")
    config = parse_connection_config("")
    assert (config.user, config.password, config.database) == ("app", 'p#a"s\\s%', "shop")
    assert (config.address, config.tls.mode) == ("db.example:3307", TlsMode.REQUIRED)
    assert "p#a" not in repr(config)


def test_stored_password_applies_only_to_its_host_and_user(home_directory, monkeypatch):
    (home_directory / ".my.cnf").write_text("[client]\nhost=db.example\nuser=app\npassword=stored\ndatabase=old")
    assert parse_connection_config("mysql://app@db.example").password == "stored"
    assert parse_connection_config("mysql://db.example").database == ""
    assert parse_connection_config("mysql://app@other.example/shop").password == ""
    assert parse_connection_config("mysql://root@db.example/shop").password == ""
    monkeypatch.setenv("MYSQL_PWD", "for any host")
    assert parse_connection_config("mysql://app@other.example/shop").password == "for any host"
    monkeypatch.delenv("MYSQL_PWD")
    monkeypatch.setenv("MYSQL_HOST", "other.example")
    assert (parse_connection_config("").host, parse_connection_config("").password) == ("other.example", "")
