import os
from datetime import UTC, datetime
from types import SimpleNamespace
from unittest import mock

import pytest

from dbmcp.cli.demo_database import build_demo_database
from dbmcp.cli.host_config import print_host_entry
from dbmcp.cli.main import _build_parser
from support.client import get_command_path


@pytest.fixture(scope="module")
def shop_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("我的 数据") / "shop.db"
    build_demo_database(path, datetime.now(UTC))
    return path


@pytest.fixture
def run_config_command(capsys, tmp_path):
    """A function that runs `dbmcp config` in this process, to avoid the start-up time of a subprocess."""

    def run_command(*arguments, cwd=tmp_path, **variables):
        argv = [get_command_path("dbmcp"), "config", *map(str, arguments)]
        with mock.patch.dict(os.environ), pytest.MonkeyPatch.context() as patch:
            patch.setattr("sys.argv", argv)
            patch.chdir(cwd)
            for name, value in variables.items():
                patch.setenv(name, value)
            print_host_entry(_build_parser().parse_args())
        captured = capsys.readouterr()
        return SimpleNamespace(stdout=captured.out, stderr=captured.err)

    return run_command
