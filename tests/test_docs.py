"""The docs cover every setting, tool and prompt, their links resolve, and their examples print the output shown."""

import re
import shlex
import shutil
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import pytest

from dbmcp.cli.demo_database import build_demo_database
from dbmcp.config.settings import Settings
from dbmcp.service.prompts import PROMPTS
from dbmcp.tools import TOOLS
from support.client import get_command_path

ROOT = Path(__file__).parent.parent
PAGES = {path: path.read_text("utf-8") for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])}
SAMPLES = {"chinook.sqlite": "chinook/Chinook_Sqlite.sqlite", "sakila.sqlite": "sakila/sakila.sqlite"}


def iter_examples():
    # A `console` block has a command, perhaps over several lines, then its output with … for the parts that vary.
    for path, text in PAGES.items():
        console_text = "".join(re.findall(r"(?s)```console\n(.*?)```", text))
        examples = re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", console_text, re.M)
        for index, (line, output) in enumerate(examples):
            yield pytest.param(line, output, id=f"{path.stem}-{index}")


EXAMPLES = list(iter_examples())


def get_page_text(name):
    return PAGES[ROOT / name]


@pytest.mark.parametrize("setting", Settings.model_fields)
def test_each_setting_is_documented_with_its_default(setting):
    row = re.search(rf"^\| `{setting}` \| (.*?) \|", get_page_text("docs/settings.md"), re.M)
    assert row
    if not isinstance(default := Settings.model_fields[setting].default, bool) and default:
        assert row[1].strip("`") == str(default)


@pytest.mark.parametrize("tool", TOOLS, ids=lambda tool: tool.name)
def test_each_tool_page_has_arguments_and_example(tool):
    text = get_page_text(f"docs/tools/{tool.name}.md")
    assert [name for name in tool.arguments_model.model_fields if f"`{name}`" not in text] == []
    assert re.search(rf"\$ dbmcp call \S+ {tool.name}\b", text)


def test_each_prompt_is_documented():
    assert [name for name in PROMPTS if f"`{name}" not in get_page_text("docs/resources-and-prompts.md")] == []


def test_links_resolve_and_every_page_is_linked():
    linked = {
        (path.parent / target).resolve()
        for path, text in PAGES.items()
        for target in re.findall(r"\]\((?!https?:)([^)#\s]+)", text)
    }
    assert [path for path in linked if not path.exists()] == []
    assert [path for path in PAGES if path.resolve() not in linked] == []


@pytest.mark.parametrize(("line", "output"), EXAMPLES)
def test_example_prints_documented_output(line, output, tmp_path, request):
    name, *arguments = shlex.split(line.replace("\\\n", ""))
    for sample in SAMPLES.keys() & arguments:
        shutil.copyfile(request.getfixturevalue("data_directory") / SAMPLES[sample], tmp_path / sample)
    if "targets.csv" in arguments:
        (tmp_path / "targets.csv").write_text("country,target\nCanada,300.50\nFrance,200\n")
    if "shop.db" in arguments:
        build_demo_database(tmp_path / "shop.db", datetime.now(UTC))
    process = subprocess.run(
        [get_command_path(name), *arguments],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )
    assert re.fullmatch(".*".join(map(re.escape, output.strip().split("…"))), process.stdout.strip(), re.S), (
        process.stdout
    )
