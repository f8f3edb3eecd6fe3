"""The SQL that converts a text cell to its column's type."""

from dataclasses import dataclass

from dbmcp.engines.duckdb.files.sql_text import quote_literal

CELL = "<cell>"  # stands for the cell's SQL expression in the templates of a Conversion


@dataclass(frozen=True, slots=True)
class Conversion:
    """A type that suits the values seen so far. The default keeps the text."""

    expression: str = CELL
    # True for every value that `expression` converts without loss, and that would not change the choice of type.
    condition: str = "true"
    note: str = ""

    @property
    def keeps_text(self) -> bool:
        return self.expression == CELL

    @property
    def is_integer_cast(self) -> bool:
        return self.expression == f"CAST({CELL} AS BIGINT)"


def build_match_condition(pattern: str) -> str:
    return f"regexp_full_match({CELL}, {quote_literal(pattern)})"
