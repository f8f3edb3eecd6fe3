"""Finds the column that identifies the rows of a table, with or without a declared key."""

from dbmcp.analysis.join_keys.naming import parse_column_name, parse_words
from dbmcp.model.catalog import Column, Table


def find_row_id_column(table: Table) -> Column | None:
    """Return the primary key if it is one column, or else the one named as the table's id, which may repeat."""
    if len(table.primary_key) == 1:
        return table.get_column(table.primary_key[0])
    table_words = parse_words(table.name.name)
    names = {column: parse_column_name(column.name) for column in table.columns}
    stems = {column: name.stem for column, name in names.items() if name.suffix in ("id", "uuid")}
    # `order_id` identifies a row of `raw_orders`, but `item_id` none of `order_items`, which also has `order_id`.
    is_junction = any(stem and stem[-1] in table_words[:-1] and stem != table_words for stem in stems.values())
    own_columns = (
        column for column, stem in stems.items() if not stem or (stem == table_words[-len(stem) :] and not is_junction)
    )
    return next(own_columns, None)
