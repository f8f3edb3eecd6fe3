"""Environment variables that start with DBMCP_ and are not settings."""

import argparse

import pytest

from dbmcp.cli.options import build_config
from dbmcp.errors import ConfigurationError


@pytest.fixture
def load_config(monkeypatch):
    def load_with_variables(variables, target="a.db"):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return build_config(argparse.Namespace(target=str(target)))

    return load_with_variables


@pytest.mark.parametrize(
    "name",
    "DBMCP_HIDE_COLUMNS DBMCP_HIDDEN DBMCP_HDIE DBMCP_MAXROWS DBMCP_READ_ONLY DBMCP_EXCLUDE_TABLES DBMCP_AUTH_TOKEN "
    "DBMCP_CONFIG DBMCP_SAMPLES DB_MCP_HIDE".split(),
)
def test_variable_resembling_setting_fails_startup(load_config, name):
    with pytest.raises(ConfigurationError, match=f"{name}: unknown setting") as raised:
        load_config({name: "hunter2"})
    assert "hunter2" not in str(raised.value)


def test_non_setting_variables_are_accepted(load_config, caplog):
    variables = {
        "DBMCP_PORT": "tcp://10.0.0.1:80",
        "DBMCP_PORT_80_TCP_PORT": "80",
        "DBMCP_SERVICE_HOST": "10.0.0.1",
        "DBMCP_SERVICE_PORT_HTTP": "80",
        "DBMCP_DB_PORT": "tcp://10.0.0.2:5432",
        "DBMCP_DB_SERVICE_HOST": "10.0.0.2",
        "DBMCP_TEST_TOOLS": "/opt",
        "DBMCP_POSTGRES_URL": "host=db",
        "DBMCP_HIDE_COLUMNS": "",
        "DBMCP_SHOP_TOKEN": "abc",
        "DBMCP_TOKEN": "abc",
        "DBMCP_VERSION": "1",
    }
    assert load_config(variables).settings.port == 8000
    assert caplog.messages == ["DBMCP_VERSION is not a setting, and is ignored."]


def test_config_file_can_reference_any_variable(load_config, tmp_path):
    path = tmp_path / "DBMCP.TOML"
    path.write_text('[databases.shop]\nurl = "a.db"\nhide = "${DBMCP_HIDE_SHOP}"\n')
    assert load_config({"DBMCP_HIDE_SHOP": "users"}, path).databases[0].settings.hide == ("users",)
