"""Cheap tests on a query's text and result that decide which hints to run. A false positive costs only time."""

import re
from collections.abc import Callable

from sqlglot import exp

from dbmcp.analysis.hints.catalog_cache import get_cached_tables
from dbmcp.database import Database
from dbmcp.model.catalog import Column, Table
from dbmcp.model.rows import Cell, QueryResult, TypeCategory
lazy from dbmcp.analysis.column_semantics.currencies import may_be_currency_column
lazy from dbmcp.analysis.column_semantics.measures import is_positive_measure
lazy from dbmcp.analysis.column_semantics.soft_deletes import has_soft_delete_name
lazy from dbmcp.analysis.column_semantics.time_names import has_time_word
lazy from dbmcp.analysis.hints.sql_text import strip_quoted_text_and_comments
lazy from dbmcp.analysis.knowledge.lookup import get_cached_knowledge

AGGREGATE_CALL = re.compile(r"(?:count|sum|avg|min|max)\s*\(")
_NOT_IN = re.compile(r"not\s+(?:\S+\s+)?in\b|(?:<>|!=)\s*all\b")  # x NOT IN, NOT x IN, x <> ALL
_STRING_IN_LIST = re.compile(r"in\s*\(\s*n?'[^']*'\s*,")  # IN ('a', ...
_NEGATION = re.compile(r"<>|!=|\bnot\b(?!\s+(?:null|exists))")
_SORT = re.compile(r"\border\s+by\b|\b(?:min|max)\s*\(")
_NUMERIC_USE = re.compile(r"[<>]|\bbetween\b|\b(?:sum|avg|cast)\s*\(")
_DECIMAL_ZERO = re.compile(r"0(?:\.0*)?")  # Decimal cells are strings.
_DIGIT = re.compile(r"\d")
# '2024-03-31', '3/31/2024', 'Mar 31, 2024', now(), date(a), year(a)
_TIME_VALUE = re.compile(
    r"""\d[-/.]\d+[-/.]\d|\d{4}['"]|current_|(?:now|date\w*|time|year|month|day|week|quarter|extract|diff)\s*\("""
)
_YEAR = re.compile(r"\b(?:19|20)\d\d(?:\d{4})?\b")
_EPOCH = re.compile(r"\d{9}|unix|epoch|to_timestamp|'%s'")
_RANGE_AGAINST_NAME = re.compile(r"""(?:[<>]=?|between)\s*[a-z_"`]""")
_BARE_DATE = re.compile(r"""-\d\d['"]""")  # the end of '2024-03-31'
_EQUALS_NULL = re.compile(r"(?:=|<>)\s*null\b")  # x = NULL
# a - b, a + b, CAST(a AS date)
_ARITHMETIC_OR_DATE_CAST = re.compile(r"[\w)`'\"\]]\s*[-+]|\bas\s+(?:date|timestamp)")
_UNMATCHED_ROWS = re.compile(r"\b(?:full|right|semi|anti)\s+(?:outer\s+)?join\b|\bnot\s+(?:exists|in\s*\(\s*select)\b")
_OR = re.compile(r"\bor\b")
_PERIOD_LABEL = re.compile(r"[12]\d{3}(?:$|[-/.]|\d{4})|.{3,16}\W[12]\d{3}\b")  # 2024, 2024-03, 20240331, 3/31/2024


class Prefilter:
    """One query and its result. Each `may_*` method returns False only if its hint cannot produce a note."""

    def __init__(self, database: Database, sql: str, tree: exp.Expr, result: QueryResult) -> None:
        self._lowercase_sql = sql.lower()
        self._tree = tree
        self._result = result
        self._database = database
        self._settings = database.settings
        self._differences = database.dialect.differences
        self._has_aggregate = "(" in self._lowercase_sql and bool(AGGREGATE_CALL.search(self._lowercase_sql))
        self._tables = get_cached_tables(database, tree)  # None if the cached catalog lacks one

    def may_have_row_security(self) -> bool:
        """Return whether a table of the query may have row-level security."""
        if not self._differences.has_row_security:
            return False
        return self._tables is None or any(table.has_row_security for table in self._tables)

    def may_use_masked_column(self) -> bool:
        """Return whether a table of the query may have a masked column."""
        if not self._settings.mask:
            return False
        return self._tables is None or any(column.is_masked for table in self._tables for column in table.columns)

    def may_violate_rule(self) -> bool:
        """Return whether the notes may have a rule for a table that the query reads, directly or through a view."""
        if not self._settings.notes or self._tables == []:
            return False
        if self._tables is None or not (knowledge := get_cached_knowledge(self._database)):
            return True
        return any(
            table.definition or any(section.rules for section in knowledge.get_table_sections(table.name))
            for table in self._tables
        )

    def may_have_subquery(self) -> bool:
        """Return whether the SQL contains SELECT more than once."""
        return self._lowercase_sql.count("select") > 1

    def may_fan_out(self) -> bool:
        """Return whether the query may aggregate over a join."""
        return self._has_aggregate and may_aggregate_join(self._lowercase_sql, self._tree)

    def may_join(self) -> bool:
        """Return whether the query may have a join, in an engine whose reads are cheap."""
        if not self._database.dialect.has_cheap_reads or self._tables == []:
            return False
        return "join" in self._lowercase_sql or ("," in self._lowercase_sql and bool(self._tree.find(exp.Join)))

    def may_select_unmatched_rows(self) -> bool:
        """Return whether the query may select rows by whether they have a match, or may join on a cast."""
        if not self._database.dialect.has_cheap_reads or self._tables == []:
            return False
        if "join" in self._lowercase_sql and self._contains_any("null", "distinct from", "cast", "::"):
            return True
        return bool(_UNMATCHED_ROWS.search(self._lowercase_sql))

    def may_count_entities(self) -> bool:
        """Return whether the query may have a COUNT of a column, with an alias, or of rows without a one-column key."""
        if not self._has_aggregate or not self._database.dialect.has_cheap_reads:
            return False
        counts = self._tree.find_all(exp.Count)
        has_repeats = self.may_join() or self._may_aggregate_table(lambda table: len(table.primary_key) != 1)
        return any(has_repeats or call.find(exp.Column) or isinstance(call.parent, exp.Alias) for call in counts)

    def may_aggregate_keyless_table(self) -> bool:
        """Return whether the query may aggregate a table that has no unique key."""
        return self._may_aggregate_table(lambda table: not table.unique_keys)

    def may_aggregate_deleted_rows(self) -> bool:
        """Return whether the query may aggregate a table that has a soft-delete column."""
        return self._may_aggregate_table(lambda table: any(has_soft_delete_name(c.name) for c in table.columns))

    def may_mix_currencies(self) -> bool:
        """Return whether the query may have a SUM or AVG over a table that has a currency column."""
        return self._contains_any("sum", "avg") and self._may_aggregate_table(
            lambda table: any(map(may_be_currency_column, table.columns))
        )

    def may_read_view(self) -> bool:
        """Return whether a table of the query may be a view."""
        return self._tables is None or any(table.definition for table in self._tables)

    def may_use_not_in(self) -> bool:
        """Return whether the SQL may contain `NOT IN` or `<> ALL`."""
        return self._contains_any("not", "all") and bool(_NOT_IN.search(self._lowercase_sql))

    def may_have_mismatched_literal(self) -> bool:
        """Return whether the SQL has a string literal and an empty or zero result, or has `IN ('a', ...)`."""
        if not self._contains_any("'", '"'):
            return False
        is_empty = (self._has_aggregate or not self._result.rows) and is_empty_or_zero_result(self._result)
        return is_empty or bool(_STRING_IN_LIST.search(self._lowercase_sql))

    def may_explain_empty_result(self) -> bool:
        """Return whether a query with a condition or a join has no rows or only zeros, or one row from subqueries."""
        rows = self._result.rows
        is_total = self._has_aggregate and len(rows) == 1
        may_be_empty = not rows or (is_total and (has_only_zeros(self._result) or self.may_have_subquery()))
        return may_be_empty and self._contains_any("where", "join", "having")

    def may_aggregate_conditionally(self) -> bool:
        """Return whether an aggregate or its FILTER may compare with a string, in an engine whose reads are cheap."""
        if not (self._has_aggregate and "'" in self._lowercase_sql and self._database.dialect.has_cheap_reads):
            return False
        return any(call.find(exp.Predicate) for call in self._tree.find_all(exp.AggFunc, exp.Filter))

    def may_miss_json_key(self) -> bool:
        """Return whether the SQL may extract from JSON, and the result is empty or has a column of zeros or NULLs."""
        if not self._contains_any("->", "#>", "json"):
            return False
        rows = self._result.rows
        return not rows or any(all(map(_is_zero_or_null, cells)) for cells in zip(*rows, strict=True))

    def may_negate_condition(self) -> bool:
        """Return whether a WHERE clause may have `<>` or NOT."""
        return bool(_NEGATION.search(self._lowercase_sql.partition("where")[2]))

    def may_filter_outer_join(self) -> bool:
        """Return whether the SQL may have an outer join, and a WHERE clause or a COUNT."""
        has_outer_join = self._contains_any("left", "right") and "join" in self._lowercase_sql
        return has_outer_join and self._contains_any("where", "count")

    def may_sort_text(self) -> bool:
        """Return whether the SQL may sort a column that holds text, or take its minimum or maximum."""
        return bool(_SORT.search(self._lowercase_sql)) and self._may_name_text_column()

    def may_misread_numbers(self) -> bool:
        """Return whether the SQL may compare, add or cast a column that holds text."""
        if _NUMERIC_USE.search(self._lowercase_sql):
            return self._may_name_text_column()
        return bool(_DIGIT.search(self._lowercase_sql)) and self._may_operate_on_text_column()

    def may_misread_durations(self) -> bool:
        """Return whether the SQL may sort, add or cast a column that holds text."""
        return self.may_sort_text() or (self._contains_any("sum", "avg", "cast") and self._may_name_text_column())

    def may_misread_booleans(self) -> bool:
        """Return whether the SQL may test or add a column that holds text, or has a boolean in quotes."""
        if self._contains_any("true", "false"):
            return True
        return (self._has_aggregate or self._contains_any("where", "when")) and self._may_operate_on_text_column()

    def may_misread_times(self) -> bool:
        """Return whether the SQL may have a date or a date function, or may compare two text columns."""
        if _TIME_VALUE.search(self._lowercase_sql):
            return True
        return self._contains_any("<", ">", "between") and self._may_name_column(_is_text_column)

    def may_have_year(self) -> bool:
        """Return whether the SQL may have a literal with a year."""
        return bool(_YEAR.search(self._lowercase_sql))

    def may_use_epoch(self) -> bool:
        """Return whether the SQL may have an epoch time or a function on one, or may compare two epoch columns."""
        if _EPOCH.search(self._lowercase_sql):
            return True
        return bool(_RANGE_AGAINST_NAME.search(self._lowercase_sql)) and self._may_name_column(
            lambda column: column.category is TypeCategory.INTEGER and has_time_word(column.name)
        )

    def may_use_enum(self) -> bool:
        """Return whether the SQL may name an enum column, in a dialect that lets it be used as a number."""
        is_allowed = self._differences.converts_text_implicitly
        return is_allowed and self._may_name_column(lambda column: bool(column.enum_labels))

    def may_compare_single_precision(self) -> bool:
        """Return whether the SQL may name a single-precision column, in a dialect that widens it."""
        types = self._differences.single_precision_types
        return bool(types) and self._may_name_column(lambda column: column.type.startswith(types))

    def may_read_name_as_string(self) -> bool:
        """Return whether the SQL has double quotes in a dialect where they delimit a string."""
        return '"' in self._lowercase_sql and bool(self._differences.has_double_quoted_strings)

    def may_divide_integers(self) -> bool:
        """Return whether a query with rows contains `/` in a dialect with integer division."""
        return "/" in self._lowercase_sql and bool(self._differences.has_integer_division and self._result.rows)

    def may_compare_bare_date(self) -> bool:
        """Return whether the SQL may compare with a date literal that has no time of day."""
        return self._contains_any("between", "=") and bool(_BARE_DATE.search(self._lowercase_sql))

    def may_compare_with_null(self) -> bool:
        """Return whether the SQL may contain `= NULL` or `<> NULL`."""
        return "null" in self._lowercase_sql and bool(_EQUALS_NULL.search(self._lowercase_sql))

    def may_format_date(self) -> bool:
        """Return whether the SQL may call a date formatting function."""
        return self._contains_any("strftime", "date_format", "to_char")

    def may_use_date_arithmetic(self) -> bool:
        """Return whether the SQL has `+`, `-` or a date cast in a dialect that may convert dates to numbers."""
        if not (self._differences.date_arithmetic_advice and self._contains_any("-", "+", "cast")):
            return False
        # String literals are removed first, because every date literal contains a minus.
        return bool(_ARITHMETIC_OR_DATE_CAST.search(strip_quoted_text_and_comments(self._lowercase_sql)))

    def may_group_by_period(self) -> bool:
        """Return whether the result is complete, grouped, and has a value that may name a period."""
        rows = self._result.rows
        if "group" not in self._lowercase_sql or len(rows) <= 1 or self._result.is_truncated:
            return False
        cells = (*rows[0], *rows[-1])  # a NULL group sorts to one end
        return any(_PERIOD_LABEL.match(str(cell)) for cell in cells)

    def may_limit_ranking(self) -> bool:
        """Return whether the SQL may have ORDER BY and LIMIT."""
        return "order" in self._lowercase_sql and self._contains_any("limit", "fetch")

    def may_filter_row_number(self) -> bool:
        """Return whether the SQL may filter on a subquery's ROW_NUMBER()."""
        return "row_number" in self._lowercase_sql and self.may_have_subquery()

    def may_rank_nulls_first(self) -> bool:
        """Return whether an ORDER BY of a possible ranking starts with a term that sorts NULLs first."""
        if "order" not in self._lowercase_sql or not self._contains_any("limit", "fetch", "desc", "over"):
            return False
        return any(order.expressions[0].args.get("nulls_first") for order in self._tree.find_all(exp.Order))

    def may_select_ungrouped_column(self) -> bool:
        """Return whether the query may be grouped, in a dialect that allows columns outside GROUP BY."""
        if not (self._differences.allows_ungrouped_columns and (self._has_aggregate or "group" in self._lowercase_sql)):
            return False
        nodes = self._tree.walk(prune=lambda node: isinstance(node, exp.AggFunc))
        return any(isinstance(node, exp.Column) for node in nodes)

    def may_group_join(self) -> bool:
        """Return whether the query may group the rows of a join."""
        return "group" in self._lowercase_sql and self.may_fan_out()

    def may_mix_and_with_or(self) -> bool:
        """Return whether the SQL may have both AND and OR."""
        return "and" in self._lowercase_sql and bool(_OR.search(self._lowercase_sql))

    def may_use_positive_measure(self) -> bool:
        """Return whether the query may aggregate or sort a column whose name suggests a quantity above 0."""
        if not (self._has_aggregate or "order" in self._lowercase_sql):
            return False
        return any(is_positive_measure(column.name) for column in self._tree.find_all(exp.Column))

    def may_use_percentage(self) -> bool:
        """Return whether the SQL may name a percentage column."""
        return self._contains_any("percent", "pct", "%")

    def _may_name_text_column(self) -> bool:
        """With dynamic types, any column may hold text."""
        return self._differences.stores_timestamps_as_text or self._may_name_column(_is_text_column)

    def _may_operate_on_text_column(self) -> bool:
        """A column that is only returned, as in `SELECT title FROM film WHERE id = 1`, is no operand."""
        outputs = [output.name.lower() for output in self._tree.expressions if isinstance(output, exp.Column)]

        def is_text_operand(column: Column) -> bool:
            name = column.name.lower()
            return _is_text_column(column) and self._lowercase_sql.count(name) > outputs.count(name)

        return self._may_name_column(is_text_operand)

    def _may_name_column(self, is_relevant: Callable[[Column], bool]) -> bool:
        if self._tables is None:
            return True
        columns = (column for table in self._tables for column in table.columns)
        return any(is_relevant(column) and column.name.lower() in self._lowercase_sql for column in columns)

    def _may_aggregate_table(self, is_relevant: Callable[[Table], bool]) -> bool:
        if not self._has_aggregate or not self._database.dialect.has_cheap_reads:
            return False
        return self._tables is None or any(map(is_relevant, self._tables))

    def _contains_any(self, *substrings: str) -> bool:
        return any(substring in self._lowercase_sql for substring in substrings)


def _is_text_column(column: Column) -> bool:
    return column.category is TypeCategory.TEXT or not column.type


def _is_zero_or_null(cell: Cell) -> bool:
    return cell in (0, None) or (isinstance(cell, str) and bool(_DECIMAL_ZERO.fullmatch(cell)))


def has_only_zeros(result: QueryResult) -> bool:
    """Return whether `result` has no rows, or every cell is 0 or NULL."""
    return all(_is_zero_or_null(cell) for row in result.rows for cell in row)


def may_aggregate_join(lowercase_sql: str, tree: exp.Expr) -> bool:
    """Return whether the SQL has an aggregate call and a join, or a subquery that may contain a join."""
    if not AGGREGATE_CALL.search(lowercase_sql):
        return False
    return "join" in lowercase_sql or bool(tree.args.get("joins")) or lowercase_sql.count("select") > 1


def is_empty_or_zero_result(result: QueryResult) -> bool:
    """Return whether `result` has no rows, or one row with a 0 or NULL, as an aggregate over no rows returns."""
    rows = result.rows
    return not rows or (len(rows) == 1 and any(map(_is_zero_or_null, rows[0])))
