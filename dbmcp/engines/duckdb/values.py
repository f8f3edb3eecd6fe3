"""Classifies DuckDB's types, and builds the SQL that converts a result to text.

DuckDB does the conversion, because the driver's Python objects lose nanoseconds, infinities and months.
"""

import re
from collections.abc import Sequence

from dbmcp.model.rows import MAX_VALUE_BYTES, TypeCategory

VALUE_TOO_LARGE_MARKER = "dbmcp: value too large"

_INTEGER_TYPES = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT")
_TYPE_CATEGORIES = {
    **dict.fromkeys((*_INTEGER_TYPES, *(f"U{name}" for name in _INTEGER_TYPES), "BIGNUM"), TypeCategory.INTEGER),
    "DECIMAL": TypeCategory.DECIMAL,
    **dict.fromkeys(("FLOAT", "DOUBLE"), TypeCategory.FLOAT),
    **dict.fromkeys(("VARCHAR", "ENUM"), TypeCategory.TEXT),
    "BOOLEAN": TypeCategory.BOOLEAN,
    "DATE": TypeCategory.DATE,
    **dict.fromkeys(("TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS"), TypeCategory.TIMESTAMP),
    **dict.fromkeys(("TIMESTAMP WITH TIME ZONE", "TIMESTAMPTZ_NS"), TypeCategory.TIMESTAMP_TZ),
    "BLOB": TypeCategory.BYTES,
    "JSON": TypeCategory.JSON,
    **dict.fromkeys(("STRUCT", "MAP", "TUPLE"), TypeCategory.NESTED),
}


def get_result_category(type_name: str) -> TypeCategory:
    """Return the category of a result column whose type is `type_name`, such as `DECIMAL(10,2)` or `INTEGER[]`."""
    if type_name.endswith("]"):
        return TypeCategory.NESTED
    return _TYPE_CATEGORIES.get(re.split(r"\(| COLLATE ", type_name.upper())[0], TypeCategory.OTHER)


def get_column_category(type_name: str) -> TypeCategory:
    """Return the category of a table's column whose type is `type_name`."""
    category = get_result_category(type_name)
    return TypeCategory.OTHER if category is TypeCategory.NESTED else category


def build_text_query_sql(subquery_sql: str, categories: Sequence[TypeCategory], limit: int | None) -> str:
    """Return a query for the rows of `subquery_sql` as text. It fails at a row larger than MAX_VALUE_BYTES.

    SELECT CASE WHEN <size of c1, c2> > 16000000 THEN error(…) ELSE c1 END, c2
    FROM (SELECT CAST(#1 AS VARCHAR) AS c1, CAST(to_json(#2) AS VARCHAR) AS c2 FROM (FROM (…) LIMIT 1001))
    """
    conversions = []
    sizes = ["0"]
    names = [f"c{position}" for position in range(1, len(categories) + 1)]
    for position, (name, category) in enumerate(zip(names, categories, strict=True), 1):
        if category is TypeCategory.BYTES:
            conversions.append(f"#{position} AS {name}")
            sizes.append(f"octet_length({name})")
            continue
        value_sql = f"to_json(#{position})" if category is TypeCategory.NESTED else f"#{position}"
        conversions.append(f"CAST({value_sql} AS VARCHAR) AS {name}")
        if category in (TypeCategory.TEXT, TypeCategory.JSON, TypeCategory.NESTED, TypeCategory.OTHER):
            sizes.append(f"strlen({name})")
    if len(sizes) > 1:
        # A list, because a chain of additions over many columns would exceed the limit on expression depth.
        is_too_large_sql = f"list_sum([{', '.join(sizes)}]) > {MAX_VALUE_BYTES}"
        names[0] = f"CASE WHEN {is_too_large_sql} THEN error('{VALUE_TOO_LARGE_MARKER}') ELSE c1 END"
    source_sql = subquery_sql if limit is None else f"(FROM {subquery_sql} LIMIT {limit})"
    return f"SELECT {', '.join(names)} FROM (SELECT {', '.join(conversions)} FROM {source_sql})"
