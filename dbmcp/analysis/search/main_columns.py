"""Finds the columns that most queries of a table need, whatever the question."""

from typing import NamedTuple

from dbmcp.analysis.column_semantics.inference import infer_column_semantics
from dbmcp.analysis.column_semantics.labels import is_label_column
from dbmcp.analysis.column_semantics.time_columns import rank_time_columns
from dbmcp.analysis.column_semantics.time_names import has_time_word
from dbmcp.identifier_tokens import split_identifier
from dbmcp.model.catalog import Table
from dbmcp.model.semantics import ColumnRole, SemanticType

# A query that ignores one of these columns is likely to be wrong.
_FILTER_ROLES = (ColumnRole.SOFT_DELETE, ColumnRole.CURRENCY, ColumnRole.TENANT)


class MainColumns(NamedTuple):
    """Names of columns of one table."""

    essential: list[str]  # its time column, its label, and its first column of each filter role
    identifiers: set[str]  # those of several words, such as `term_code`; a plain `id` differs in every table


def find_main_columns(table: Table) -> MainColumns:
    """Return the main columns of `table`, judged by their types and names."""
    semantics = {column.name: infer_column_semantics(table, column) for column in table.columns}
    time_columns = [column for column in table.columns if semantics[column.name].semantic_type is SemanticType.TIME]
    time_columns = time_columns or [column for column in table.columns if has_time_word(column.name)]
    time_names = [column.name for column in rank_time_columns(table, time_columns)]
    labels = [column.name for column in table.columns if is_label_column(table, column)]
    names = time_names[:1] + labels[:1]
    for role in _FILTER_ROLES:
        names += [name for name in semantics if semantics[name].role is role][:1]
    identifiers = {
        name for name in semantics if semantics[name].role is ColumnRole.IDENTIFIER and len(split_identifier(name)) > 1
    }
    return MainColumns(names, identifiers)
