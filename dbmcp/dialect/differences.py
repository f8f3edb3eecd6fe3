"""The differences between a dialect and the SQL that models commonly write, for hints."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


class SyntaxReplacement(NamedTuple):
    """Unsupported syntax and its replacement. Each of the two examples is an expression or a complete SELECT.

    If several replacements have the same `pattern`, the one most similar to the user's SQL is shown.
    In the examples, table `t` has the timestamps `d` and `d2`, the strings `s` and `day_text`, the integers `n` and
    `m`, and the float `x`.
    """

    pattern: str  # matched case-insensitively against SQL whose strings and quoted names have been emptied
    unsupported_sql: str
    replacement_sql: str
    error_pattern: str = ""  # for syntax that fails only with some types: the database's error must match it


@dataclass(frozen=True, slots=True)
class DialectDifferences:
    """The functions and syntax that a dialect lacks, and its semantics that can silently give a wrong result."""

    missing_functions: Sequence[str] = ()  # functions of other dialects, in lower case
    # The replacement SQL for each key of CALLS_BY_OPERATION.
    operation_replacements: Mapping[str, str] = field(default_factory=dict)
    syntax_replacements: Sequence[SyntaxReplacement] = ()
    # Each key is a pattern for `Catalog.server_version`.
    older_versions: Mapping[str, DialectDifferences] = field(default_factory=dict)
    has_double_quoted_strings: bool = False  # "x" is a string even if a column has that name
    allows_ungrouped_columns: bool = False  # a grouped query may select a column that differs within a group
    reads_ungrouped_columns_from_extreme_row: bool = False  # with a single MIN or MAX, from the row that has it
    scalar_subquery_takes_first_row: bool = False  # more rows are no error
    has_extended_syntax: bool = False  # such as GROUP BY ALL, PIVOT and SEMI JOIN
    has_row_security: bool = False  # policies can filter a table's rows
    has_untyped_literals: bool = False  # '0' takes the type of what it is compared with
    has_integer_division: bool = False  # 1 / 2 is 0
    fractional_division_factor: str = "1.0"  # a factor that keeps the fraction of a quotient
    date_literal_template: str = "'{}'"  # a date that can be compared with a timestamp
    divides_whole_decimals_as_integers: bool = False  # 5.00 in a decimal column divides as 5 does
    decimal_sum_types: frozenset[str] = frozenset()  # integer types whose SUM is a decimal
    stores_timestamps_as_text: bool = False  # timestamps compare as text, so a date sorts before its own midnight
    date_arithmetic_advice: str = ""  # the suggested fix, if + and - silently convert a timestamp to a number
    converts_text_implicitly: bool = False  # text that is used as a number or a date never raises an error
    single_precision_types: tuple[str, ...] = ()  # prefixes of the types that are widened before a comparison

    def get_for_server_version(self, server_version: str) -> DialectDifferences:
        """Return the differences for `server_version`, as `Catalog.server_version` formats it."""
        for pattern, differences in self.older_versions.items():
            if re.match(pattern, server_version):
                return differences
        return self


# Syntax that several dialects lack, and replace in the same way.
TOP = SyntaxReplacement(
    r"\bselect\s+(?:distinct\s+)?top\s*\(?\d", "SELECT TOP 5 n FROM t ORDER BY n", "SELECT n FROM t ORDER BY n LIMIT 5"
)
ROWNUM = SyntaxReplacement(r"\brownum\s*[<=]", "SELECT n FROM t WHERE ROWNUM <= 5", "SELECT n FROM t LIMIT 5")
QUALIFY = SyntaxReplacement(
    r"\bqualify\s+\w+\s*[(=<]",
    "SELECT n FROM t QUALIFY rank() OVER (ORDER BY n) = 1",
    "SELECT n FROM (SELECT n, rank() OVER (ORDER BY n) AS r FROM t) q WHERE r = 1",
    "(?i)syntax|qualify",
)
DISTINCT_ON = SyntaxReplacement(
    r"\bdistinct\s+on\b",
    "SELECT DISTINCT ON (s) n FROM t ORDER BY s, d",
    "SELECT n FROM (SELECT n, row_number() OVER (PARTITION BY s ORDER BY d) AS r FROM t) q WHERE r = 1",
)
ILIKE = SyntaxReplacement(r"\bilike\b", "s ILIKE 'a%'", "lower(s) LIKE 'a%'")
COMMON_FUNCTIONS = "divide safe_divide subtract multiply countif".split()
PERCENTILE_FUNCTIONS = "median percentile percentile_cont percentile_disc quantile_cont".split()
COMMON_OPERATIONS = {
    "divide": "1.0 * n / NULLIF(m, 0)",
    "subtract": "n - m",
    "multiply": "n * m",
    "count_if": "count(CASE WHEN n > 1 THEN 1 END)",
    "coalesce": "coalesce(m, 0)",
    "total": "coalesce(sum(x), 0)",
}
PERCENTILES_BY_RANK = {
    "median": "SELECT avg(x) FROM (SELECT x, row_number() OVER (ORDER BY x) AS r, count(*) OVER () AS c "
    "FROM t WHERE x IS NOT NULL) q WHERE 2 * r BETWEEN c AND c + 2",
    "continuous_percentile": "SELECT sum(x * (1 - abs(r - p))) FROM (SELECT x, row_number() OVER "
    "(ORDER BY x{direction}) AS r, 1 + {fraction} * (count(*) OVER () - 1) AS p FROM t WHERE x IS NOT NULL) q "
    "WHERE abs(r - p) < 1",
    "discrete_percentile": "SELECT x FROM (SELECT x, cume_dist() OVER (ORDER BY x{direction}) AS c "
    "FROM t WHERE x IS NOT NULL) q WHERE c >= {fraction} ORDER BY c LIMIT 1",
}
SERIES_BY_RECURSION = "WITH RECURSIVE g(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM g WHERE n < 9) SELECT n FROM g"
