import pytest

from support import LocalPostgres, open_temporary_database
from support.local_trino import get_shared_trino


@pytest.fixture(scope="session")
def trino():
    return get_shared_trino()


@pytest.fixture(scope="session")
def tpch_url(trino):
    return trino.build_url("analyst", "/tpch/tiny")


@pytest.fixture
def trino_db():
    with open_temporary_database("trino") as database:
        yield database


@pytest.fixture
def remote_postgres(trino):
    """Start the PostgreSQL server of the catalog `remote`. In other tests, that catalog is unreachable."""
    postgres = LocalPostgres()
    postgres.port = trino.remote_port
    url = f"postgresql://postgres:{postgres.password}@127.0.0.1:{postgres.port}/postgres"
    with postgres:
        yield open_temporary_database("postgres", name="postgres", server=url)


@pytest.fixture
def list_sent_queries(trino):
    """Return a function that lists, from the server's log, the queries that dbmcp sent during this test."""
    last_query_id = trino.list_queries()[-1]["queryId"]
    return lambda: [
        query
        for query in trino.list_queries()
        if query["queryId"] > last_query_id and query["session"].get("source") == "dbmcp"
    ]
