"""No error about the command line shows any part of a password."""

import pytest

from dbmcp.cli.main import _build_parser
from dbmcp.cli.options import build_config
from dbmcp.config.settings import Settings
from dbmcp.engines.registry import create_engine
from dbmcp.errors import DbmcpError
from dbmcp.service.service import Service

PASSWORDS = ["hunter2", "hunter'hunter", "hunter(hunter", "hunter\"'(choose from hunter", "hunter --hunter"]
TARGETS = [
    "postgresql://u:{}@127.0.0.1/d",
    "u:{}@tcp(127.0.0.1)/d",
    "Server=127.0.0.1;Pwd={}",
    "host=127.0.0.1 password={}",
]


@pytest.mark.parametrize(
    "command_line",
    [
        "{}",
        "config {}",
        "serve a.db {}",
        "serve a.db --url {}",
        "serve a.db --url={}",
        "serve --allow-writes={}",
        "serve --config {}",
        "serve --config {}.toml",
        "serve a.db --timezone {}",
        "serve a.db --notes {}",
        "serve a.db --audit-log {}",
        "serve a.db --hide {}",
        "serve a.db --max-rows {}",
        "call query {}",
    ],
)
async def test_misplaced_connection_string_is_not_quoted(capsys, command_line):
    for target in (template.format(password) for template in TARGETS for password in PASSWORDS):
        with pytest.raises((SystemExit, DbmcpError)) as raised:
            options = _build_parser().parse_args([argument.format(target) for argument in command_line.split()])
            async with Service(build_config(options)) as service:
                await service.call_tool(options.tool, {})
        assert "hunter" not in f"{raised.value}{capsys.readouterr()}"


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("postgresql+ssh://u:hunter2@h/d", r"\+ssh is not supported"),
        ("mysql+pymysql+ssh://u:hunter2@h/d", r"\+pymysql\+ssh is not supported"),
        ("jdbc:mysql+srv://h/d", r"\+srv is not supported"),
        ("sqlite+pysqlcipher://:hunter2@/a.db", r"\+pysqlcipher is not supported"),
        ("postgres-ssh://u:hunter2@h/d", "No engine for postgres-ssh"),
        ("redshift+psycopg2://u:hunter2@h/d", "Redshift is not supported"),
        ("sqlite://u:hunter2@h/d", "takes no user or password"),
        ("postgresql//u:hunter2@h/d", "not a valid URL"),
        ("u/hunter2@h:1521/d", "not a valid URL"),
        ("host=h;password=hunter2", "not a valid URL"),
        ("mysql://h/d&password=hunter2", "not a valid URL"),
        ("mysql://h/d?user=u;password=hunter2", "not a valid URL"),
        ("mysql://h/d?password=a&hunter2", "parameter after the password"),
        ("postgresql://h/d?password=a&hunter2=b", "parameter after the password"),
    ],
)
def test_unsupported_url_is_rejected_with_reason(target, expected):
    with pytest.raises(DbmcpError, match=expected) as raised:
        create_engine(target, Settings())
    assert "hunter2" not in str(raised.value)
