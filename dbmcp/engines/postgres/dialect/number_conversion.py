"""Converts numbers stored as text in PostgreSQL."""

from dbmcp.dialect.number_conversion import NumberConverter


class PostgresNumberConverter(NumberConverter):
    """Casts to `numeric`, which is exact at any scale."""

    def build_text_sql(self, sql: str) -> str:
        # A nondeterministic collation does not support regular expressions.
        return f'CAST({sql} AS text) COLLATE "C"'

    def build_regex_match_sql(self, text_sql: str, pattern_sql: str) -> str:
        return f"{text_sql} ~ {pattern_sql}"

    def build_cast_sql(self, literal_sql: str, has_exponent: bool) -> str:
        return f"CAST({literal_sql} AS numeric)"
