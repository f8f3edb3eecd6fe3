"""Real databases for tests and benchmarks. Nothing exported here needs pytest."""

from support.binaries import PrerequisiteMissingError, find_binary, get_tools_directory
from support.engines import ENGINES, open_temporary_database
from support.large_databases import load_large_tables
from support.local_mysql import LocalMySQL
from support.local_postgres import LocalPostgres
from support.local_server import find_free_port
from support.polling import async_wait_until, wait_until
from support.samples import find_data_directory, load_sample
from support.servers import get_server_url
from support.temporary_database import TemporaryDatabase

__all__ = [
    "ENGINES",
    "LocalMySQL",
    "LocalPostgres",
    "PrerequisiteMissingError",
    "TemporaryDatabase",
    "async_wait_until",
    "find_binary",
    "find_data_directory",
    "find_free_port",
    "get_server_url",
    "get_tools_directory",
    "load_large_tables",
    "load_sample",
    "open_temporary_database",
    "wait_until",
]
