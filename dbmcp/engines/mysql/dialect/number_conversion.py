"""Converts numbers stored as text in MySQL and MariaDB."""

from dbmcp.dialect.number_conversion import NumberConverter


class MySQLNumberConverter(NumberConverter):
    """Validates with REGEXP, because a cast reads `12abc` as 12 and `N/A` as 0."""

    def build_text_sql(self, sql: str) -> str:
        return f"CONVERT({sql} USING utf8mb4) COLLATE utf8mb4_bin"

    def build_regex_match_sql(self, text_sql: str, pattern_sql: str) -> str:
        return f"{text_sql} REGEXP {pattern_sql}"

    def build_cast_sql(self, literal_sql: str, has_exponent: bool) -> str:
        # MySQL 5.7 cannot cast to DOUBLE.
        return f"{literal_sql} + 0e0" if has_exponent else super().build_cast_sql(literal_sql, has_exponent)
