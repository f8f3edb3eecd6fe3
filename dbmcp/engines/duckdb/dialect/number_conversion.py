"""Converts numbers stored as text in DuckDB."""

from dbmcp.dialect.number_conversion import NumberConverter


class DuckDBNumberConverter(NumberConverter):
    """Uses DuckDB's name for the regular expression function."""

    def build_regex_match_sql(self, text_sql: str, pattern_sql: str) -> str:
        return f"regexp_matches({text_sql}, {pattern_sql})"
