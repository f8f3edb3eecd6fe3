"""Draws a tool's chart, and saves it in `export_dir`."""

import hashlib
import re
from pathlib import Path

from dbmcp.analysis.export.output_directory import Workspace
from dbmcp.analysis.result_chart import build_result_chart
from dbmcp.database import Database
from dbmcp.errors import RequestError
from dbmcp.model.chart import Chart
from dbmcp.model.rows import QueryResult
from dbmcp.worker import run_in_worker
lazy from dbmcp.render.chart import render_chart

MATPLOTLIB_MISSING_NOTE = (
    "no chart, since matplotlib is missing. The administrator can install dbmcp again with its chart extra"
)
MATPLOTLIB_DIRECTORY_NOTE = (
    "no chart, since matplotlib has no directory to write to. The administrator can name one in MPLCONFIGDIR"
)


async def draw_chart(database: Database, chart: Chart) -> tuple[bytes | None, list[str]]:
    """Return the PNG, or None if it cannot be drawn, and notes for the reply, among them the saved file's path."""
    return await run_in_worker(lambda: _draw_and_save_chart(chart, database.settings.export_dir))


async def draw_result_chart(
    database: Database, kind: str, result: QueryResult, title: str | None
) -> tuple[bytes | None, list[str]]:
    """Like `draw_chart`, for the rows of a query. A result that does not suit `kind` yields a note and no PNG."""
    try:
        chart = build_result_chart(kind, result, title)
    except RequestError as error:
        return None, [f"no chart: {error}"]
    png, notes = await draw_chart(database, chart)
    return png, [f"the chart is partial: {chart.caption}", *notes] if png and chart.caption else notes


def _draw_and_save_chart(chart: Chart, export_directory: Path | None) -> tuple[bytes | None, list[str]]:
    try:
        render = render_chart  # resolves the lazy import of matplotlib, which is optional
    except ImportError:
        return None, [MATPLOTLIB_MISSING_NOTE]
    except OSError:
        return None, [MATPLOTLIB_DIRECTORY_NOTE]
    try:
        png, notes = render(chart)
    except ValueError, OverflowError, UnboundLocalError:  # matplotlib raises the last for a range near 1e308
        return None, ["no chart, since the range of its values or times cannot be drawn. Filter out the extreme rows"]
    if export_directory:
        try:
            notes.append(f"chart saved to {_save_png(png, chart.title, export_directory)}")
        except OSError as error:
            notes.append(f"the chart was not saved in {export_directory}: {error.strerror}")
    return png, notes


def _save_png(png: bytes, title: str, export_directory: Path) -> Path:
    """Return the path of the saved file. Its name has a hash of `png`, so a repeated call adds no file."""
    title_words = "-".join(re.findall(r"\w+", title.lower()))[:40]
    path = export_directory.resolve() / f"chart-{title_words}-{hashlib.sha256(png).hexdigest()[:8]}.png"
    if not path.exists(follow_symlinks=False):
        with Workspace(export_directory, export_directory) as workspace:
            workspace.temporary_output_path.write_bytes(png)
            workspace.temporary_output_path.replace(path)
    return path
