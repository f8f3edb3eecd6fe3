"""Other sessions' statements: redaction of their literals and hidden tables, and the check for slow ones."""

import re
from collections.abc import Collection, Iterable
from functools import cache, cached_property
from typing import NamedTuple

from dbmcp import number_format
from dbmcp.dialect.guard_rules import LexicalRules
from dbmcp.model.catalog import Catalog, TableName
from dbmcp.model.health import SAMPLE_ALIAS, Finding, HealthCheckResult, Severity

SLOW_STATEMENTS_TOPIC = "slow statements"

MAX_STATEMENTS_READ = 300  # from the server's statistics; enough to include the statements on any busy table
MIN_TOTAL_SECONDS = 0.1  # summed over all calls
SLOW_CALL_SECONDS = 0.1  # the mean per call at which users start to notice a delay
MIN_SLOW_CALL_COUNT = 10  # fewer calls suggest an ad hoc query, not an application's workload

# Filters statements on the server. It excludes maintenance and session settings, including dbmcp's own.
WORKLOAD_KEYWORD_PATTERN = "(select|insert|update|delete|with|merge|replace|call|refresh)"

_IDENTIFIER_PATTERN = r"""(?:"([^"]+)"|`([^`]+)`|(\w[\w$]*))"""
_QUALIFIED_NAME = re.compile(rf"{_IDENTIFIER_PATTERN}(?: ?\. ?{_IDENTIFIER_PATTERN})?")

_MIN_TRUNCATION_BYTES = 1000  # servers truncate a statement at about this size
_ESCAPED_QUOTE = re.compile(r"""\\['"]""")
# Matches `SET x = value` or `CREATE USER u PASSWORD "value"`. The whole value is redacted, because it may be unquoted
# or quoted like an identifier.
_SETTING_ASSIGNMENT = re.compile(
    r"((?:^|;) ?(?:SET|ALTER|CREATE|GRANT|CHANGE|START|CLONE)\b[^;]*?(?:=|\b(?:TO|PASSWORD|IDENTIFIED|OPTIONS)\b)).*",
    re.IGNORECASE,
)
_PLACEHOLDER_LIST = re.compile(r"\?(?: ?, ?\?)+")  # as in `IN (?, ?, ?)`
_LAST_WORD = re.compile(r"\b\w*\Z")


class StatementTiming(NamedTuple):
    """The server's cumulative statistics for one normalized statement."""

    sql: str
    call_count: int
    total_seconds: float
    remark: str = ""


class StatementInspector:
    """Redacts the SQL of other sessions, and finds the tables that it names."""

    def __init__(
        self,
        catalog: Catalog,
        lexical_rules: LexicalRules,
        name_quote: str,
        excluded_tables: Collection[tuple[str, str]],
    ) -> None:
        """Store the rules for redaction. `name_quote` is the character that quotes an identifier.

        `excluded_tables` has the (schema, name) of each table outside `catalog`. An empty name excludes the schema.
        """
        self._catalog = catalog
        self._lexical_rules = lexical_rules
        self._name_quote = name_quote
        self._excluded_tables = {(schema.lower(), name.lower()) for schema, name in excluded_tables}
        self._excluded_table_names = {name for _, name in self._excluded_tables}

    def redact_and_find_tables(self, sql: str) -> tuple[str, set[TableName]]:
        """Return `sql` without literals and the tables that it names, or ("", set()) if it names an excluded one."""
        redacted_sql = redact_literals(sql, self._lexical_rules, self._name_quote)
        tables: set[TableName] = set()
        for groups in _QUALIFIED_NAME.findall(redacted_sql.lower()):
            # Each identifier has three groups, one per quoting style. For `a.b`, the names are a and b.
            first_name = "".join(groups[:3])
            second_name = "".join(groups[3:])
            if second_name and not self._excluded_tables.isdisjoint({(first_name, second_name), (first_name, "")}):
                return "", set()
            if (
                first_name in self._excluded_table_names
                and not self._catalog.find_tables_by_name(first_name)
                and first_name not in self._visible_column_names
            ):
                return "", set()
            named_tables = self._catalog.find_tables_by_name(second_name or first_name)
            tables.update(
                table.name for table in named_tables if not second_name or table.name.schema.lower() == first_name
            )
        return redacted_sql, tables

    def check_slow_statements(
        self, timings: Iterable[StatementTiming], since: str, skip_reason: str = ""
    ) -> HealthCheckResult:
        """Return the statements ranked by total time. `since` describes when the collection of `timings` began."""
        findings = []
        for sql, call_count, total_seconds, remark in timings:
            if not call_count or total_seconds < MIN_TOTAL_SECONDS:
                continue
            redacted_sql, tables = self.redact_and_find_tables(sql)
            mean_seconds = total_seconds / call_count
            is_slow = mean_seconds >= SLOW_CALL_SECONDS and call_count >= MIN_SLOW_CALL_COUNT
            severity = Severity.MEDIUM if is_slow else Severity.NONE
            if is_slow and not redacted_sql:
                skip_reason = skip_reason or "a slow one names a table that is not shown"
            if redacted_sql and SAMPLE_ALIAS not in redacted_sql:
                total_duration = number_format.format_duration(total_seconds)
                mean_duration = number_format.format_duration(mean_seconds)
                evidence = (
                    f"{total_duration} = {number_format.format_compact_count(call_count)} × {mean_duration}{remark}"
                )
                findings.append(Finding(severity, evidence, "", tables, total_seconds, redacted_sql))
        advice = f"total time since {since}. Give explain one, with values filled in"
        return HealthCheckResult(SLOW_STATEMENTS_TOPIC, findings, advice, skip_reason, is_ranking=True)

    @cached_property
    def _visible_column_names(self) -> set[str]:
        return {column.name.lower() for table in self._catalog.tables.values() for column in table.columns}


def redact_literals(sql: str, lexical_rules: LexicalRules, name_quote: str) -> str:
    """Return `sql` with `?` for each literal, and without comments. Text in `name_quote` is kept as an identifier.

    A parser cannot do this: `sql` may be truncated, and its session may use other quoting rules. Where the end of a
    literal is ambiguous, the rest of the text is omitted.
    """
    output_parts = []
    for token in _compile_token_pattern(lexical_rules).finditer(sql):
        text = token[0]
        token_kind = token.lastgroup
        if token_kind == "unclosed" or (token_kind == "quoted" and _ESCAPED_QUOTE.search(text)):
            output_parts.append("…")
            break
        if token_kind == "value" or (token_kind == "quoted" and not text.startswith(name_quote)):
            output_parts.append("?")
        elif token_kind == "comment":
            output_parts.append(" ")
        else:
            output_parts.append(text)
    redacted_sql = " ".join("".join(output_parts).split())
    if len(sql.encode(errors="replace")) >= _MIN_TRUNCATION_BYTES:
        redacted_sql = _LAST_WORD.sub("…", redacted_sql, count=1)  # A truncated hidden name would not be recognized.
    return _PLACEHOLDER_LIST.sub("?, …", _SETTING_ASSIGNMENT.sub(r"\1 …", redacted_sql))


@cache
def _compile_token_pattern(lexical_rules: LexicalRules) -> re.Pattern[str]:
    # The end of `/* ... */` is ambiguous if it contains another comment, or if it is an executable comment (`/*! ...
    # */`) that contains a quote. Such a comment is matched as unclosed.
    block_comment_pattern = r"""/\*(?![!+]|[mM]!)(?:(?!/\*|\*/)[\s\S])*+\*/|/\*(?:(?!/\*|\*/)[^'"])*+\*/"""
    return re.compile(
        rf"(?P<quoted>{lexical_rules.quoted_pattern})|(?P<comment>{lexical_rules.line_comment_pattern}|{block_comment_pattern})"
        r"""|(?P<unclosed>['"`]|/\*|\$(?![0-9])\w*\$)"""
        r"|(?P<value>(?:\$|\.)?[0-9](?:[eE][-+]|[\w.])*|(?i:true|false)\b)|\w[\w$]*|[\s\S]"
    )
