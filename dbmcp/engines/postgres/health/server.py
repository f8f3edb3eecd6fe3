"""Server-wide checks: transaction ID wraparound, connections, the cache hit rate and replication lag."""

from collections.abc import Iterator

from dbmcp import number_format
from dbmcp.engines.common.health import sessions
from dbmcp.engines.postgres.connection import Connection, TextRows
from dbmcp.engines.postgres.dialect import IDENTIFIER_RULES
from dbmcp.engines.postgres.health.context import PG_MONITOR_SKIP_REASON, HealthContext, fetch_with_lock_timeout
from dbmcp.model.health import Finding, HealthCheckResult, Severity

WRAPAROUND_TOPIC = "wraparound"
CACHE_HIT_RATE_TOPIC = "cache hit rate"
RESOURCE_TOPICS = (WRAPAROUND_TOPIC, sessions.CONNECTIONS_TOPIC, CACHE_HIT_RATE_TOPIC)

MAX_TRANSACTION_ID_AGE = 2**31
# Five times the default autovacuum_freeze_max_age, so autovacuum is falling behind at this age.
TRANSACTION_ID_AGE_THRESHOLD = 1_000_000_000
MIN_CACHE_HIT_RATE = 0.95
MIN_MISSES_PER_CACHE_BLOCK = 10  # fewer misses may be due to a cold start or a backup

_TRANSACTION_ID_AGES_SQL = """
SELECT datname = current_database(), max(greatest(age(datfrozenxid), mxid_age(datminmxid))) FROM pg_database GROUP BY 1
"""
_CONNECTIONS_SQL = """
SELECT (SELECT count(*) FROM pg_stat_activity WHERE datid IS NOT NULL AND usesysid IS NOT NULL
        AND coalesce(backend_type, 'client backend') = 'client backend'),
    current_setting('max_connections'), current_setting('superuser_reserved_connections')
"""
_CACHE_STATISTICS_SQL = """
SELECT blks_hit, blks_read, (SELECT setting FROM pg_settings WHERE name = 'shared_buffers'),
    (SELECT sum(relpages) FROM pg_class), current_setting('block_size'), current_setting('track_counts')
FROM pg_stat_database WHERE datname = current_database()
"""

REPLICATION_LAG_TOPIC = "replication lag"

MAX_LAG_BYTES = 32 * 2**20  # two WAL segments; a replica that keeps up is within one
MAX_LAG_SECONDS = 30
MAX_SLOT_WAL_BYTES = 2**30  # the default max_wal_size, past which a slot is what fills the disk

_CURRENT_LSN = "CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END"
_REPLICAS_SQL = (
    f"SELECT pid, state, {_CURRENT_LSN} - replay_lsn, extract(epoch FROM replay_lag) FROM pg_stat_replication"
)
_INACTIVE_SLOTS_SQL = f"SELECT slot_name, {_CURRENT_LSN} - restart_lsn FROM pg_replication_slots WHERE NOT active"
_STANDBY_STATUS_SQL = """
SELECT pg_last_wal_receive_lsn() - pg_last_wal_replay_lsn(),
    extract(epoch FROM now() - pg_last_xact_replay_timestamp()),
    pg_is_wal_replay_paused(), EXISTS (SELECT FROM pg_stat_wal_receiver)
WHERE pg_is_in_recovery()
"""


async def check_wraparound_connections_and_cache(
    connection: Connection, context: HealthContext
) -> list[HealthCheckResult]:
    """Return one result for each of RESOURCE_TOPICS."""
    (
        ages,
        [(connection_count, max_connections, reserved_count)],
        [(*block_statistics, track_counts)],
    ) = await fetch_with_lock_timeout(connection, _TRANSACTION_ID_AGES_SQL, _CONNECTIONS_SQL, _CACHE_STATISTICS_SQL)
    fix_sql = f"ALTER SYSTEM SET max_connections = {2 * int(max_connections)}"
    if track_counts == "on":
        cache_result = _check_cache_hit_rate(context, *map(int, block_statistics))
    else:
        cache_result = HealthCheckResult(CACHE_HIT_RATE_TOPIC, skip_reason="track_counts is off")
    return [
        _check_wraparound(ages),
        sessions.check_connection_usage(
            int(connection_count), int(max_connections) - int(reserved_count), fix_sql, "takes a restart"
        ),
        cache_result,
    ]


def _check_wraparound(ages: TextRows) -> HealthCheckResult:
    findings = []
    for is_current_database, age in ages:
        if int(age) >= TRANSACTION_ID_AGE_THRESHOLD:
            age_text = number_format.format_compact_count(int(age))
            max_age_text = number_format.format_compact_count(MAX_TRANSACTION_ID_AGE)
            usage_text = f"has used {age_text} of {max_age_text} transaction ids"
            if is_current_database == "t":
                findings.append(Finding(Severity.HIGH, f"this database {usage_text}", "VACUUM (FREEZE)", weight=1))
            else:
                findings.append(Finding(Severity.HIGH, f"another database {usage_text}: run vacuumdb --all --freeze"))
    advice = "the server stops all writes at the limit. First end old transactions and drop dead replication slots"
    return HealthCheckResult(WRAPAROUND_TOPIC, findings, advice)


def _check_cache_hit_rate(
    context: HealthContext, hits: int, misses: int, cache_blocks: int, data_blocks: int, block_size: int
) -> HealthCheckResult:
    # A larger cache does not help if the whole database already fits in it.
    if data_blocks <= cache_blocks or misses < MIN_MISSES_PER_CACHE_BLOCK * cache_blocks:
        return HealthCheckResult(CACHE_HIT_RATE_TOPIC)
    hit_rate = hits / (hits + misses)
    if hit_rate >= MIN_CACHE_HIT_RATE:
        return HealthCheckResult(CACHE_HIT_RATE_TOPIC)
    cache_size = number_format.format_byte_size(cache_blocks * block_size)
    data_size = number_format.format_byte_size(data_blocks * block_size)
    evidence = (
        f"{hit_rate:.0%} since {context.counters_start_label}, with {cache_size} of shared_buffers "
        f"for {data_size} of data"
    )
    fix_sql = f"ALTER SYSTEM SET shared_buffers = '{max(128, 2 * cache_blocks * block_size // 2**20)}MB'"
    advice = "fix full scans first. More cache takes a restart; keep it within a quarter of the memory"
    return HealthCheckResult(CACHE_HIT_RATE_TOPIC, [Finding(Severity.LOW, evidence, fix_sql)], advice)


async def check_replication(connection: Connection, context: HealthContext) -> list[HealthCheckResult]:
    """Return the replication lag check, which covers replicas, inactive slots and this server as a standby."""
    replicas, slots, standby = await fetch_with_lock_timeout(
        connection, _REPLICAS_SQL, _INACTIVE_SLOTS_SQL, _STANDBY_STATUS_SQL
    )
    findings = [
        *_iter_replica_lag_findings(replicas),
        *_iter_inactive_slot_findings(slots),
        *_iter_standby_lag_findings(standby),
    ]
    skip_reason = PG_MONITOR_SKIP_REASON if any(state is None for _, state, _, _ in replicas) else ""
    if any(is_streaming == "f" for *_, is_streaming in standby):
        skip_reason = "this standby is not streaming, so it cannot tell how far behind it is"
    if not (replicas or slots or standby):
        skip_reason = "there is no replica"
    return [
        HealthCheckResult(REPLICATION_LAG_TOPIC, findings, "replicas serve old rows, and WAL piles up", skip_reason)
    ]


def _iter_replica_lag_findings(rows: TextRows) -> Iterator[Finding]:
    for pid, _, lag_bytes, lag_seconds in rows:
        lag_bytes = int(lag_bytes or 0)
        lag_seconds = float(lag_seconds or 0)
        if lag_bytes >= MAX_LAG_BYTES or (lag_bytes > 0 and lag_seconds >= MAX_LAG_SECONDS):
            evidence = (
                f"the replica of sender {pid} is {number_format.format_byte_size(lag_bytes)} behind; run health there"
            )
            yield Finding(Severity.MEDIUM, evidence, weight=lag_bytes)


def _iter_inactive_slot_findings(rows: TextRows) -> Iterator[Finding]:
    for name, retained_bytes in rows:
        retained_bytes = int(retained_bytes or 0)
        if retained_bytes >= MAX_SLOT_WAL_BYTES:
            wal_size = number_format.format_byte_size(retained_bytes)
            evidence = f"inactive slot {name} keeps {wal_size} of WAL; drop it if its reader is gone for good"
            yield Finding(
                Severity.HIGH,
                evidence,
                f"SELECT pg_drop_replication_slot({IDENTIFIER_RULES.quote_literal(name)})",
                weight=retained_bytes,
            )


def _iter_standby_lag_findings(rows: TextRows) -> Iterator[Finding]:
    for lag_bytes, lag_seconds, is_paused, _ in rows:
        # The age of the last commit does not show lag by itself, because the primary may be idle.
        lag_bytes = max(0, int(lag_bytes or 0))
        lag_seconds = float(lag_seconds or 0)
        evidence = f"this standby has {number_format.format_byte_size(lag_bytes)} to replay"
        if lag_seconds:
            evidence += f", and its last commit is {number_format.format_duration(lag_seconds)} old"
        if is_paused == "t":
            yield Finding(Severity.MEDIUM, f"{evidence}; replay is paused", "SELECT pg_wal_replay_resume()")
        elif lag_bytes >= MAX_LAG_BYTES or (lag_bytes and lag_seconds >= MAX_LAG_SECONDS):
            yield Finding(Severity.MEDIUM, f"{evidence}; look for long queries here, or a slow disk")
