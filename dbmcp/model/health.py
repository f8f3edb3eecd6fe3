"""Diagnostics of a database: the results of health checks, and the connected account."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import Enum, IntEnum, auto

from dbmcp.model.catalog import TableName

# The alias of dbmcp's sampling subqueries, which excludes them from the slow statements. Digests drop comments.
SAMPLE_ALIAS = "dbmcp_sample"

MIN_LARGE_TABLE_ROWS = 10_000  # fewer are scanned in about a millisecond, whatever the plan


class Severity(IntEnum):
    """The impact of a finding."""

    NONE = 0  # informational
    LOW = 1  # wastes resources
    MEDIUM = 2  # slows queries
    HIGH = 3  # causes an outage or data loss, now or soon


class CheckSubject(Enum):
    """The kind of object that a check examines. If the database has none, the check does not count as passed."""

    INDEX = auto()
    FOREIGN_KEY = auto()
    AUTO_INCREMENT = auto()  # an auto-increment column
    LARGE_TABLE = auto()


@dataclass(frozen=True, slots=True)
class Finding:
    """One problem or observation that a health check reports."""

    severity: Severity
    evidence: str
    fix_sql: str = ""  # without the final semicolon
    tables: Collection[TableName] = ()  # the affected tables; empty for a database-wide finding
    weight: float = 0  # orders the findings of one check that have equal severity
    quoted_text: str = ""  # untrusted text from the database, such as a statement without its literals


@dataclass(frozen=True, slots=True)
class HealthCheckResult:
    """The result of one health check. The check passed if `findings` and `skip_reason` are both empty."""

    topic: str
    findings: Sequence[Finding] = ()
    advice: str = ""  # shown once for all the findings
    skip_reason: str = ""  # why the check is incomplete, and the suggested fix
    is_ranking: bool = False  # `findings` is a top-N list, so its length is not meaningful
    subject: CheckSubject | None = None

    @property
    def severity(self) -> Severity:
        return max((finding.severity for finding in self.findings), default=Severity.NONE)


@dataclass(frozen=True, slots=True)
class Account:
    """The account that dbmcp is connected as, for `dbmcp check`."""

    user: str  # empty where the engine has no users
    encryption: str  # such as `TLSv1.3, certificate and name verified`, or `none (Unix socket)`
    write_access: str  # the privilege that lets this account write, such as `superuser`; empty if none
    read_only_instructions: str  # the SQL, or other step, that creates a read-only account
    notes: tuple[str, ...] = ()  # limits of this server, such as a read-only session that it does not enforce
