"""Which files become tables, under which names, and when they are read again."""

import gc
import os
import threading
from contextlib import closing

import pytest

from dbmcp.engines.duckdb.files import discovery, limits, source_loading
from dbmcp.engines.duckdb.files.loader import Loader
from dbmcp.engines.duckdb.files.store import FileStore
from dbmcp.errors import DatabaseUnavailableError
from support.data_files import load_files, read_snapshot, write_files

CSV = "a\n1\n"


@pytest.fixture
def root(tmp_path):
    return write_files(tmp_path / "data", {"t.csv": CSV})


@pytest.fixture
def store(tmp_path, root):
    with closing(FileStore(root, tmp_path)) as file_store:
        yield file_store


def test_table_names_need_no_quotes(tmp_path):
    expected_names = {
        "Sales Report (final).CSV": "sales_report_final",
        "2024.csv": "t_2024",
        "order.csv": "t_order",
        "values.csv": "t_values",
        "eu/shops.csv": "eu_shops",
        "销售.csv": "销售",
        "cafe\u0301.csv": "café",
        "+.csv": "t",
        "it's [x]*?.csv": "it_s_x",
        "same.csv": "same_csv",
        "same.tsv": "same_tsv",
    }
    tables = load_files(tmp_path, {path: f"a\n{index}\n" for index, path in enumerate(expected_names)})
    assert {name: table.rows for name, table in tables.items()} == {
        name: [(str(index),)] for index, name in enumerate(expected_names.values())
    }


def test_table_keeps_its_name_when_a_file_with_the_same_name_is_added(root, store):
    store.refresh()
    write_files(root, {"t.json": '{"a": 2}', "T .csv": "a\n3\n", "t-.csv": "a\n4\n"})
    tables = read_snapshot(store.refresh())
    assert (len(tables), tables["t"].rows, tables["t_json"].rows) == (4, [("1",)], [("2",)])


def test_only_changed_files_are_read_again(root, store):
    first = store.refresh()
    assert store.refresh() is first
    write_files(root, {"u.csv": CSV})
    assert set(first.readable_paths) < set(store.refresh().readable_paths)
    (root / "t.csv").unlink()
    assert list(read_snapshot(store.refresh())) == ["u"]


def test_rewrite_is_seen_on_a_file_system_with_coarse_timestamps(root, store, monkeypatch):
    version = discovery.FileVersion.from_status((root / "t.csv").stat())
    monkeypatch.setattr(discovery.FileVersion, "from_status", lambda status: version)
    monkeypatch.setattr("dbmcp.engines.duckdb.files.store._TIMESTAMP_RESOLUTION_SECONDS", 600)
    store.refresh()
    write_files(root, {"t.csv": "a\n2\n"})
    assert read_snapshot(store.refresh())["t"].rows == [("2",)]


@pytest.mark.parametrize(("write_count", "expected_row_count"), [(1, 2), (99, 0)])
def test_file_that_changes_while_it_is_copied(root, store, monkeypatch, write_count, expected_row_count):
    copy_stream = source_loading._copy_stream
    lines = ["2\n"] * write_count

    def copy_and_append(*arguments):
        path = copy_stream(*arguments)
        if lines:
            with (root / "t.csv").open("a") as file:
                file.write(lines.pop())
        return path

    monkeypatch.setattr(source_loading, "_copy_stream", copy_and_append)
    table = read_snapshot(store.refresh())["t"]
    assert len(table.rows) == expected_row_count
    assert ("being written" in table.read_error) == bool(lines)


def test_private_files_exist_as_long_as_their_snapshot(tmp_path, root, store):
    old_snapshot = store.refresh()
    write_files(root, {"t.csv": "a\n22\n"})
    (new_path,) = store.refresh().readable_paths
    assert read_snapshot(old_snapshot)["t"].rows == [("1",)]
    del old_snapshot
    gc.collect()
    assert list(new_path.parent.iterdir()) == [new_path]
    store.close()
    assert sorted(tmp_path.rglob("*")) == [root, root / "t.csv"]


def test_close_interrupts_a_load(store, monkeypatch):
    has_started = threading.Event()
    errors = []

    def run_long_statement(loader, query):
        has_started.set()
        loader.fetch_rows("SELECT max(hash(range)) FROM range(20000000000)")

    def refresh_store():
        with pytest.raises(DatabaseUnavailableError) as error:
            store.refresh()
        errors.append(str(error.value))

    monkeypatch.setattr(Loader, "write_parquet", run_long_statement)
    thread = threading.Thread(target=refresh_store)
    thread.start()
    assert has_started.wait(60)
    store.close()
    thread.join()
    assert errors == ["The database was closed while its files were loading."]


def test_only_regular_data_files_inside_the_directory_are_read(tmp_path, root, store):
    outside = write_files(tmp_path / "data-outside", {"secret.csv": CSV})
    ignored_names = [".hidden.csv", "~$book.xlsx", ".git/x.csv", "notes.md", "README.txt", "delta/_delta_log/0.json"]
    write_files(root, dict.fromkeys([*ignored_names, "delta/part-0.parquet"], CSV) | {"stops.txt": "a,b\n1,2\n"})
    (root / "absolute.csv").symlink_to(outside / "secret.csv")
    (root / "relative.csv").symlink_to("../data-outside/secret.csv")
    (root / "directory").symlink_to(outside)
    (root / "loop.csv").symlink_to("loop.csv")
    (root / "unhidden.csv").symlink_to(".hidden.csv")
    (root / "inside.csv").symlink_to("t.csv")
    os.mkfifo(root / "pipe.csv")
    snapshot = store.refresh()
    assert list(read_snapshot(snapshot)) == ["inside", "stops", "t"]
    assert "Skipped (a symbolic link that leaves the directory): absolute.csv, relative.csv" in snapshot.notes
    assert "Skipped (not a table): README.txt" in snapshot.notes
    assert not any(path.is_relative_to(root) for path in snapshot.readable_paths)


def test_file_replaced_by_a_link_after_the_listing_is_not_read(tmp_path, root):
    (source,) = discovery.list_sources(root).sources
    write_files(tmp_path, {"secret.csv": CSV})
    (root / "t.csv").unlink()
    (root / "t.csv").symlink_to(tmp_path / "secret.csv")
    (entry,) = source_loading.load_source(Loader(tmp_path), source)
    assert entry.table.path is None


def test_named_file_is_the_only_table(tmp_path, root):
    write_files(root, {"[t].csv": "a\n2\n"})
    with closing(FileStore(root / "[t].csv", tmp_path)) as store:
        assert [table.rows for table in read_snapshot(store.refresh()).values()] == [[("2",)]]


def test_file_over_the_size_limit_fails_alone(root, store):
    with (root / "huge.csv").open("wb") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)
    tables = read_snapshot(store.refresh())
    assert "larger than the limit of 4 GB" in tables["huge"].read_error
    assert tables["t"].rows == [("1",)]


def test_directory_over_the_file_count_limit_is_refused(root, store):
    write_files(root, {f"{index}.csv": CSV for index in range(limits.MAX_SOURCE_COUNT)})
    with pytest.raises(DatabaseUnavailableError, match="limit of 1,000 data files"):
        store.refresh()


def test_missing_or_empty_directory_is_an_error(root, store):
    (root / "t.csv").unlink()
    with pytest.raises(DatabaseUnavailableError, match="contains no CSV"):
        store.refresh()
    root.rmdir()
    with pytest.raises(DatabaseUnavailableError, match="Check the path"):
        store.refresh()
