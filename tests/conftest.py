"""Fixtures and markers for every test. docs/testing.md describes them."""

import asyncio
import inspect
import os
from contextlib import contextmanager

import pytest

from support import ENGINES, PrerequisiteMissingError, find_data_directory, load_sample, open_temporary_database
from support.binaries import uses_oldest_servers
from support.capabilities import CAPABILITIES, get_capabilities

# Tests with one of these markers run only when `-m` names it.
OPT_IN_SUITES = ("hosts", "trino")
SAMPLE_ENGINES = ("sqlite", "postgres", "mysql", "mariadb")
ENGINE_PARAMETERS = [
    pytest.param(engine, marks=[getattr(pytest.mark, db_class.suite_marker)] if db_class.suite_marker else [])
    for engine, db_class in ENGINES.items()
]
ENGINE_FIXTURES = ("db", "module_db", "mysql_db", "sakila", "chinook")
VALID_MARKER_ARGUMENTS = {"engines": ENGINES, "fails_on": ENGINES, "fails_on_oldest": ENGINES, "requires": CAPABILITIES}

_missing_prerequisites = set()


def pytest_configure(config):
    config.addinivalue_line("markers", "engines(*names): run only on these engines (mysql does not include mariadb)")
    config.addinivalue_line("markers", "requires(*capabilities): skip on engines that lack one of these capabilities")
    config.addinivalue_line("markers", "fails_on(*names, reason): a strict expected failure on these engines")
    config.addinivalue_line("markers", "fails_on_oldest(*names, reason): needs a newer version of these engines")
    config.addinivalue_line("markers", "expects_hint_failure: the test makes a hint raise an exception")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Fail a test during which a hint raised. The product only logs that, in this process or on a server's stderr."""
    report = yield
    if report.when == "call" and report.passed and not item.get_closest_marker("expects_hint_failure"):
        failures = [line for line in (report.caplog + report.capstderr).splitlines() if "A hint failed with" in line]
        if failures:
            report.outcome = "failed"
            report.longrepr = "\n".join(failures)
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(collector, name, obj):
    if inspect.iscoroutinefunction(obj) and collector.istestfunction(obj, name):
        pytest.mark.anyio(obj)


def pytest_collection_modifyitems(config, items):
    excluded_suites = [suite for suite in OPT_IN_SUITES if suite not in config.option.markexpr]
    selected, deselected = [], []
    for item in items:
        _validate_marker_arguments(item)
    for item in filter(_matches_engines_marker, items):
        _mark_expected_failures(item)
        if any(item.get_closest_marker(suite) for suite in excluded_suites):
            deselected.append(item)
        else:
            selected.append(item)
    items[:] = selected
    config.hook.pytest_deselected(items=deselected)


def _get_engines(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return {parameters[fixture] for fixture in ENGINE_FIXTURES if fixture in parameters}


def _validate_marker_arguments(item):
    """Raise UsageError for a misspelled engine or capability, which would otherwise disable a test silently."""
    for marker in item.iter_markers():
        valid_names = VALID_MARKER_ARGUMENTS.get(marker.name)
        if valid_names and not (marker.args and set(marker.args) <= set(valid_names)):
            raise pytest.UsageError(
                f"{item.nodeid}: {marker.name}() takes names from {sorted(valid_names)}, not {marker.args}."
            )


def _matches_engines_marker(item):
    return all(_get_engines(item) <= set(marker.args) for marker in item.iter_markers("engines"))


def _mark_expected_failures(item):
    markers = list(item.iter_markers("fails_on"))
    if uses_oldest_servers():
        markers += item.iter_markers("fails_on_oldest")
    for marker in markers:
        if _get_engines(item) & set(marker.args):
            item.add_marker(pytest.mark.xfail(reason=marker.kwargs["reason"], strict=True))


def _skip_if_capability_is_missing(item):
    """Called at setup, not at collection, because creating an engine needs its driver, which may be an extra."""
    required = {name for marker in item.iter_markers("requires") for name in marker.args}
    if not required:
        return
    for engine in _get_engines(item):
        with _isolate_environment():
            missing = required - get_capabilities(engine)
        if missing:
            item.add_marker(pytest.mark.skip(reason=f"{engine} lacks the capability {', '.join(sorted(missing))}"))


@contextmanager
def _skip_if_prerequisite_is_missing():
    try:
        yield
    except PrerequisiteMissingError as error:
        if os.environ.get("CI") == "true":
            raise
        _missing_prerequisites.add(str(error))
        pytest.skip(str(error))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    _skip_if_capability_is_missing(item)
    with _skip_if_prerequisite_is_missing():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    with _skip_if_prerequisite_is_missing():
        return (yield)


def pytest_terminal_summary(terminalreporter):
    if _missing_prerequisites:
        terminalreporter.section("NOT TESTED", red=True, bold=True)
        for reason in sorted(_missing_prerequisites):
            terminalreporter.line(reason, red=True)


@contextmanager
def _isolate_environment():
    """Unset the environment variables that name the developer's own databases and settings."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("DATABASE_URL", "PG", "MYSQL_", "DBMCP_")) and not name.startswith("DBMCP_TEST_"):
                patch.delenv(name)
        yield


@pytest.fixture(scope="session", autouse=True)
def _clean_environment():
    with _isolate_environment():
        yield


class _TestEventLoop(asyncio.EventLoop):
    """anyio fails a test for any exception that reaches the loop. One is expected, and is logged as in production."""

    def call_exception_handler(self, context):
        # asyncpg leaves it if a login is cancelled as its socket connects. engines/postgres/driver.py filters the log.
        if str(context.get("exception")) == "unexpected connection_lost() call":
            self.default_exception_handler(context)
        else:
            super().call_exception_handler(context)


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio", {"loop_factory": _TestEventLoop}


def _yield_database(engine, sample=None):
    with open_temporary_database(engine) as database:
        if sample:
            load_sample(database, sample)
        yield database


@pytest.fixture(params=ENGINE_PARAMETERS)
def db(request):
    yield from _yield_database(request.param)


@pytest.fixture(scope="module", params=ENGINE_PARAMETERS)
def module_db(request):
    yield from _yield_database(request.param)


@pytest.fixture
def sqlite_db():
    yield from _yield_database("sqlite")


@pytest.fixture
def duckdb_db():
    yield from _yield_database("duckdb")


@pytest.fixture
def postgres_db():
    yield from _yield_database("postgres")


@pytest.fixture(params=["mysql", "mariadb"])
def mysql_db(request):
    yield from _yield_database(request.param)


@pytest.fixture(scope="session")
def data_directory():
    return find_data_directory() or pytest.skip("The sample data is missing. Set DBMCP_TEST_DATA to its directory.")


@pytest.fixture(scope="session", params=SAMPLE_ENGINES)
def sakila(request, data_directory):
    """Shared between tests: never write to it."""
    yield from _yield_database(request.param, "sakila")


@pytest.fixture(scope="session", params=SAMPLE_ENGINES)
def chinook(request, data_directory):
    """Shared between tests: never write to it."""
    yield from _yield_database(request.param, "chinook")
