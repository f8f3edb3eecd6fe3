"""Streams the result of a user's statement to a RowSink, in the text or the binary protocol. All functions block."""

import time
from contextlib import closing, suppress

from pymysql import MySQLError

from dbmcp.engines.mysql import binary_rows, errors, read_only_check
from dbmcp.engines.mysql.driver import ColumnDefinition
from dbmcp.engines.mysql.session import Session
from dbmcp.engines.mysql.truncation import raise_if_truncated
from dbmcp.engines.mysql.values import ResultDecoder
from dbmcp.errors import RequestError, SqlErrorKind
from dbmcp.guard import Statement
from dbmcp.model.rows import RowSink

# Discarding up to this many bytes after the last requested row is faster than reconnecting, and keeps the warnings.
MAX_DISCARDED_BYTES = 2_000_000

_ROUNDED_FLOAT_NOTE = "the server rounded FLOAT values to 6 digits; select column + 0e0 for all of them"


def execute_read(session: Session, statement: Statement, sink: RowSink, limit: int | None) -> list[str]:
    """Run a read-only statement and stream its rows to `sink`. Return the server's warnings and decoding notes."""
    sql = session.build_statement_sql(statement, limit)
    read_only_check.validate_read_sql(sql)
    read_only_check.reject_previous_statement_references(sql)

    def stream_rows() -> list[str]:
        notes = read_only_check.check_quoting_modes(sql, session.server.sql_modes)
        columns, is_binary = _start_read(session, sql, is_export=limit is None)
        notes += _stream_to_sink(session, sql, columns, sink, is_binary)
        if session.client.has_pending_result and limit is not None and statement.supports_limit:
            _discard_remaining_rows(session)
        return notes

    try:
        notes = session.run_with_collation_retry(sql, stream_rows)
    except RequestError as error:
        if error.kind is SqlErrorKind.SYNTAX and sql != session.build_statement_sql(statement):
            # Nothing ran. Retry without the added LIMIT, so that the error message quotes only the user's SQL.
            return execute_read(session, statement, sink, None)
        raise
    warning_count = session.client.warning_count
    warnings = session.fetch_warnings()
    if limit is None and not session.client.has_pending_result:
        raise_if_truncated(session, sql, warning_count)
    return [*warnings, *notes]


def execute_and_stream(session: Session, sql: str, sink: RowSink) -> list[str]:
    """Run `sql` and stream rows until `sink` stops accepting them. Return notes on quoting and decoding."""
    notes = read_only_check.check_quoting_modes(sql, session.server.sql_modes)
    return notes + _stream_to_sink(session, sql, session.client.send_query(sql), sink, is_binary=False)


def _start_read(session: Session, sql: str, is_export: bool) -> tuple[list[ColumnDefinition], bool]:
    """Return the result's columns, and whether its rows are in the binary protocol, which a FLOAT needs.

    Preparing the statement to get its types costs a round trip, so that is done only for an export, or after the
    session has seen a FLOAT column.
    """
    if not (session.expects_floats or is_export):
        start_time = time.monotonic()
        columns = session.client.send_query(sql)
        session.expects_floats = any(map(binary_rows.is_rounded_in_text_protocol, columns))
        has_time_to_rerun = time.monotonic() - start_time < session.remaining_seconds / 3
        if not (session.expects_floats and has_time_to_rerun):
            return columns, False
        _discard_remaining_rows(session)
        if session.client.has_pending_result:
            session.reconnect_and_kill_previous()
            session.configure_for_statement()
    try:
        statement_id, columns = session.client.prepare_statement(sql)
    except MySQLError as error:
        if errors.is_disconnect_or_timeout(error):
            raise
        # Some statements and proxies do not support PREPARE. An invalid statement fails again in the text protocol.
        return session.client.send_query(sql), False
    if any(map(binary_rows.is_rounded_in_text_protocol, columns)):
        return session.client.execute_prepared(statement_id), True
    return session.client.send_query(sql), False


def _stream_to_sink(
    session: Session, sql: str, columns: list[ColumnDefinition], sink: RowSink, is_binary: bool
) -> list[str]:
    if not columns:
        sink.start_result(())
        return []
    result_decoder = ResultDecoder(columns, session.zone, session.server)
    sink.start_result(result_decoder.columns)
    if is_binary:
        with closing(session.client.iter_row_packets()) as packets:
            sink.add_rows(binary_rows.decode_binary_row(packet, columns, result_decoder.decoders) for packet in packets)
    else:
        with closing(session.client.iter_rows(result_decoder.decoders)) as rows:
            sink.add_rows(rows)
        if any(map(binary_rows.is_rounded_in_text_protocol, columns)):
            result_decoder.notes.add(_ROUNDED_FLOAT_NOTE)
    return [*result_decoder.notes, *session.zone.get_accuracy_notes(sql)]


def _discard_remaining_rows(session: Session) -> None:
    remaining_bytes = MAX_DISCARDED_BYTES
    with suppress(RequestError):  # A discarded row may exceed MAX_VALUE_BYTES.
        for packet in session.client.iter_row_packets():
            remaining_bytes -= len(packet)
            if remaining_bytes < 0:
                return
