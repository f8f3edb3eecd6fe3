import re
from pathlib import Path
from urllib.parse import quote

import pytest

from dbmcp.config.loader import load_config_file
from dbmcp.config.settings import Settings
from dbmcp.errors import ConfigurationError
from support.platforms import posix_only

SHOP_TOML = '[databases.shop]\nurl = "shop.db"\n'
QUERY_TOML = SHOP_TOML + '[queries.top]\nsql = "SELECT :n"\n'
SECRET = "hunter2"


def test_precedence_is_database_key_then_flag_then_variable_then_top_level_key(load_config_text, monkeypatch):
    for name in ("MAX_ROWS", "TIMEOUT", "POOL_SIZE"):
        monkeypatch.setenv(f"DBMCP_{name}", "2")
    monkeypatch.setenv("DBMCP_ALLOW_WRITES", "true")
    top_level_keys = "max_affected_rows = 1\nmax_rows = 1\ntimeout = 1\npool_size = 1\n"
    text = top_level_keys + SHOP_TOML + 'pool_size = 4\nallow_writes = false\n[databases.other]\nurl = "other.db"'
    shop, other = (database.settings for database in load_config_text(text, timeout="3", pool_size="3").databases)
    assert (shop.max_affected_rows, shop.max_rows, shop.timeout, shop.pool_size) == (1, 2, 3, 4)
    assert (shop.allow_writes, other.allow_writes, other.pool_size) == (False, True, 3)


def test_hide_lists_are_merged(load_config_text, monkeypatch):
    monkeypatch.setenv("DBMCP_HIDE", "b")
    (database,) = load_config_text(f'hide = ["a"]\n{SHOP_TOML}hide = ["d"]', hide="c").databases
    assert database.settings.hide == ("a", "b", "c", "d")


def test_variables_are_expanded_once_and_never_in_sql(load_config_text, monkeypatch):
    monkeypatch.setenv("WORD", 'a"${B}\\1')
    monkeypatch.setenv("EMPTY", "")
    config = load_config_text("""
        max_rows = "${UNSET:-7}"
        token = "${EMPTY:-}"
        hide = ["${EMPTY:-users}.email"]
        [databases.shop]
        url = "postgresql://u:${WORD}@localhost/$db"
        [databases.other]
        url = "other.db"
        [queries.literal]
        database = "other"
        sql = "SELECT '${WORD}'"
    """)
    assert config.databases[0].target == 'postgresql://u:a"${B}\\1@localhost/$db'
    assert (config.settings.max_rows, config.settings.token, config.settings.hide) == (7, None, ("users.email",))
    assert config.queries[0].sql == "SELECT '${WORD}'"


@pytest.mark.parametrize("url", ["data/a b.db", "./data/a b.db", "sqlite:///data/a b.db", "file:data/a%20b.db?mode=ro"])
def test_paths_are_relative_to_config_file(load_config_text, tmp_path, url):
    working_directory = Path.cwd()
    config = load_config_text(f'audit_log = "log"\n[databases.a]\nurl = "{url}"\nnotes = "a.md"\nexport_dir = "~/out"')
    (database,) = config.databases
    assert Path(database.target) == tmp_path / "data/a b.db"
    assert (config.settings.audit_log, database.settings.notes) == (tmp_path / "log", (tmp_path / "a.md",))
    assert database.settings.export_dir == Path.home() / "out"
    assert Path.cwd() == working_directory


def test_certificate_paths_are_relative_to_config_file(load_config_text, tmp_path):
    url = "postgresql://localhost/a?sslrootcert=system&sslkey=/key.pem&sslcert="
    (database,) = load_config_text(f'[databases.a]\nurl = "{url}tls/me.pem"').databases
    assert database.target == url + quote(str(tmp_path / "tls/me.pem"))


def test_bom_and_crlf_are_accepted(load_config_text):
    text = SHOP_TOML + 'description = "订单"\n[queries.a]\nsql = """\nSELECT \'a\nb\'\n"""\n'
    assert load_config_text(text.replace("\n", "\r\n").encode("utf-8-sig")) == load_config_text(text)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_non_utf8_file_is_rejected_with_encoding_advice(load_config_text, encoding):
    with pytest.raises(ConfigurationError, match=r"UTF-16.*save it as UTF-8"):
        load_config_text((SHOP_TOML + ("# café" if encoding == "cp1252" else "")).encode(encoding))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("max_row = 1\n" + SHOP_TOML, "max_row: unknown key. Did you mean max_rows?"),
        (SHOP_TOML + "allow-writes = true", "databases.shop.allow-writes: unknown key. Did you mean allow_writes?"),
        (SHOP_TOML.replace("databases", "database"), "Did you mean databases?"),
        (SHOP_TOML + f'token = "{SECRET}"', "databases.shop.token: .*above the first"),
        (SHOP_TOML + f'password = "{SECRET}"', "databases.shop.password: .*go in url"),
        (f'url = "mysql://u:{SECRET}@localhost"', r"url: .*\[databases.NAME\]"),
        (f'databases.shop = "mysql://u:{SECRET}@localhost"', "databases.shop: should be a table"),
        ('[[databases]]\nurl = "a.db"', "databases: should hold tables with names"),
        ("timeout = 1", "names no database"),
        ("[databases.shop]", "databases.shop: has no url"),
        ('[databases.shop]\nurl = ""', "databases.shop.url: is empty"),
        ("[databases.shop]\nurl = 5", "databases.shop.url: should be a quoted string"),
        (f'[databases.shop]\nurl = "oracle://u:{SECRET}@localhost"', "databases.shop.url: No engine for oracle"),
        (f'[databases."mysql://u:{SECRET}@localhost"]\nurl = "a.db"', "letters, digits"),
        (SHOP_TOML + SHOP_TOML.replace(".shop", ".Shop"), "databases.Shop: .*letter case"),
        (SHOP_TOML + 'timeout = "20s"', "databases.shop.timeout: should be a valid number. .*Seconds"),
        (SHOP_TOML + "max_rows = true", "max_rows: cannot be true or false"),
        (SHOP_TOML + "max_rows = 0", "max_rows: should be greater than or equal to 1"),
        (SHOP_TOML + 'allow_writes = "maybe"', "allow_writes: should be true or false"),
        (SHOP_TOML + "hide = 1", "hide: should be a list"),
        (f'token = ["{SECRET}"]\n' + SHOP_TOML, "token: should be a valid string"),
        (f'[databases.shop]\nurl = "mysql://u:{SECRET}@${{NO_SUCH}}"', "url: the variable NO_SUCH is not set"),
        ('[databases.shop]\nurl = "${env:URL}"', "url: write a variable as"),
        (f"[databases.shop]\nurl = mysql://u:{SECRET}@localhost\n", "line 2.*Put text in quotes"),
        (f'[databases.shop]\nurl = "mysql://u:{SECRET}@localhost\n', "line 2.*Close the quote"),
        ("[databases.shop]\nurl = “a.db”\n", "line 2.*plain ASCII quotes"),
        ("[databases.shop]\nurl: a.db\n", "line 2.*Write key ="),
        (SHOP_TOML + "allow_writes = True\n", "line 3.*lower case"),
        (f"```toml\n{SHOP_TOML}```", "line 1.*Markdown fence"),
        (SHOP_TOML + SHOP_TOML, "line 3.*twice"),
        ('[databases.shop]\nurl = "C:\\Users\\me\\shop.db"\n', "line 2.*backslash"),
        ('[databases.shop]\nurl = "C:\\temp\\new.db"\n', "databases.shop.url: .*backslash"),
        (SHOP_TOML + 'notes = "docs\\notes.md"', "databases.shop.notes: .*backslash"),
        pytest.param(
            SHOP_TOML + "notes = 'docs\\notes.md'",
            "databases.shop.notes: a backslash separates directories only on Windows",
            marks=posix_only,
        ),
        pytest.param(
            "[databases.shop]\nurl = 'data\\shop.db'", "databases.shop.url: a backslash separates", marks=posix_only
        ),
        (SHOP_TOML + '[queries."top ten"]\nsql = "SELECT 1"', "queries.top ten: a tool name must be"),
        (SHOP_TOML + "[queries.top]", "queries.top: has no sql"),
        (SHOP_TOML + '[queries.top]\nsql = "SELECT \'a"', "queries.top.sql: .*never closed"),
        (QUERY_TOML + 'database = "shopp"', "queries.top.database: no such database. Did you mean shop?"),
        (SHOP_TOML.replace(".shop", ".other") + QUERY_TOML, "queries.top: has no database"),
        (QUERY_TOML, "queries.top.sql: uses :n, which is not declared"),
        (QUERY_TOML + "params.n = {}\nparams.m = {}", "queries.top.params.m: is not used"),
        (SHOP_TOML + "[queries.top]\nsql = \"SELECT ':n' -- :n\"\nparams.n = {}", "params.n: is not used"),
        (QUERY_TOML + 'params.n = "integer"', "queries.top.params.n: should be a table"),
        (QUERY_TOML + 'params.n = { type = "int" }', "params.n.type: no such type. Did you mean integer?"),
        (QUERY_TOML + 'params.n = { type = "integer", default = 1.5 }', "params.n.default: is not of the type integer"),
        (QUERY_TOML + "params.n = { default = 2026-01-01 }", "params.n.default: .*in quotes"),
        (QUERY_TOML + "timeout = 5", "queries.top.timeout: .*Move a setting"),
    ],
)
def test_invalid_config_error_has_location_and_fix(load_config_text, text, expected):
    with pytest.raises(ConfigurationError) as raised:
        load_config_text(text)
    assert re.search(expected, message := str(raised.value)), message
    assert "dbmcp.toml" in message
    assert SECRET not in message


def test_missing_file_error_quotes_path_but_not_url(tmp_path):
    with pytest.raises(ConfigurationError, match=r"absent\.toml: No such file"):
        load_config_file(tmp_path / "absent.toml", Settings(), Settings())
    with pytest.raises(ConfigurationError, match=r"^--config takes a TOML file\. Give a URL without --config\.$"):
        load_config_file(Path(f"postgresql://u:{SECRET}@localhost/a"), Settings(), Settings())


def test_documented_example_loads(load_config_text, monkeypatch):
    monkeypatch.setenv("SHOP_URL", "postgresql://localhost/shop")
    page = (Path(__file__).parents[2] / "docs/config-file.md").read_text(encoding="utf-8")
    config = load_config_text("\n".join(re.findall(r"```toml\n(.*?)```", page, re.DOTALL)))
    assert [database.name for database in config.databases] == ["shop", "events"]
    assert [query.name for query in config.queries] == ["top_customers"]


@pytest.mark.parametrize("reference", ["$TOKEN", "%TOKEN%", "$env:TOKEN", "${TOKEN:-${OTHER}}"])
def test_unsupported_variable_syntax_is_rejected(load_config_text, monkeypatch, reference):
    monkeypatch.setenv("TOKEN", SECRET)
    with pytest.raises(ConfigurationError, match="token: write a variable as"):
        load_config_text(f'token = "{reference}"\n{SHOP_TOML}')


def test_notes_accepts_one_path_or_several(load_config_text):
    def get_notes_paths(text, **flags):
        return load_config_text(text + SHOP_TOML, **flags).databases[0].settings.notes

    (directory,) = get_notes_paths('notes = "."\n')
    (directory / "a,b.md").touch()
    assert get_notes_paths('notes = ["a.md", "docs"]\n') == (directory / "a.md", directory / "docs")
    assert get_notes_paths('notes = "a,b.md"\n') == (directory / "a,b.md",)
    assert get_notes_paths('notes = ""\n') == ()
    assert get_notes_paths("", notes="a.md, docs") == (Path.cwd() / "a.md", Path.cwd() / "docs")
