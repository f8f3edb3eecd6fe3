"""Chooses the dimensions: categories of the table, of its JSON documents, and of the tables that it references."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress

from dbmcp.analysis.column_lineage import ColumnLineage, trace_result_columns, trace_through_views
from dbmcp.analysis.column_semantics import categories, identifiers, json_paths, labels, measures
from dbmcp.analysis.column_semantics.inference import infer_column_semantics
from dbmcp.analysis.column_semantics.lookup import read_expression_values
from dbmcp.analysis.column_semantics.sensitivity import is_sensitive_column
from dbmcp.analysis.compare.dimension import Dimension
from dbmcp.analysis.compare.references import Reference, has_duplicate_target_keys, list_references
from dbmcp.analysis.compare.screening import MAX_CATEGORY_VALUES
from dbmcp.analysis.table_samples import read_table_samples
from dbmcp.analysis.table_samples.queries import list_sampled_columns
from dbmcp.analysis.timeseries.source import FilteredSource
from dbmcp.database import Database
from dbmcp.errors import PolicyError, RequestError
from dbmcp.identifier_tokens import ends_with_word
from dbmcp.model.catalog import Catalog, Column, Table, TableKind
from dbmcp.model.rows import Cell, TypeCategory
from dbmcp.model.semantics import ColumnRole, ColumnSemantics, SemanticType, Sensitivity
from dbmcp.worker import run_in_worker

MAX_DIMENSIONS = 24
MAX_JOINS = 6
MAX_NUMERIC_VALUES = 20  # A number with more distinct values in the sample is a quantity.
MAX_LABEL_LENGTH = 60
MIN_DOUBLETONS = 10  # values that were sampled twice, from which the number of distinct values is estimated
SAMPLE_TIMEOUT_SECONDS = 3.0
_TERM_WORDS = ("duration", "term", "days", "weeks", "months", "years")

type _Values = Mapping[str, Sequence[Cell]]  # sampled, by column name


async def select_dimensions(
    source: FilteredSource, excluded_names: Collection[str], excluded_key_names: Collection[str]
) -> list[Dimension]:
    """Return the dimensions of `source`, its own first.

    The columns in `excluded_names` are no dimensions, and those in `excluded_key_names` are not joined on. Both hold
    lower-case names.
    """
    database, table = source.database, source.table
    catalog = await database.get_catalog()
    values = await _read_values(database, table, source.from_sql)
    origins = await _trace_origins(source, catalog)
    dimensions = await run_in_worker(
        lambda: [
            dimension._replace(origins=(*dimension.origins, *origins.get(column.name, ())))
            for column in table.columns
            if column.name.lower() not in excluded_names
            for dimension in _iter_column_dimensions(database, table, column, values)
        ]
    )
    references = [item for item in await list_references(source) if item.key_name.lower() not in excluded_key_names]
    for reference in references[:MAX_JOINS]:
        with suppress(RequestError, PolicyError):  # One unreadable table leaves the others.
            dimensions += await _list_joined_dimensions(database, reference, dimensions)
    return dimensions


async def _read_values(database: Database, table: Table, from_sql: str) -> _Values:
    if not from_sql.startswith("("):  # A SELECT has no cached sample.
        samples = await read_table_samples(database, [table], SAMPLE_TIMEOUT_SECONDS)
        if sample := samples.get(table.name):
            return sample.decode_columns()
    quote = database.dialect.identifier_rules.quote_name
    columns = {quote(column.name): column for column in list_sampled_columns(table)}
    return await read_expression_values(database, from_sql, columns) if columns else {}


async def _trace_origins(source: FilteredSource, catalog: Catalog) -> dict[str, list[tuple[Table, Column]]]:
    """Return the stored columns behind each column of a view or a SELECT, which may rename a private one."""
    table = source.table
    names = [column.name for column in table.columns]
    if source.is_select:
        query = (await source.database.parse_sql(f"SELECT * FROM {source.from_sql}")).statements[0].tree
        lineages = await run_in_worker(lambda: trace_result_columns(catalog, query, names))
    elif table.kind is TableKind.TABLE:
        return {}
    else:
        lineages = [ColumnLineage(frozenset({(table.name, column)}), is_copy=True) for column in table.columns]
    traced = await trace_through_views(source.database, catalog, lineages)
    return {name: origins for name, (origins, _) in zip(names, traced, strict=True)}


def _iter_column_dimensions(database: Database, table: Table, column: Column, values: _Values) -> Iterator[Dimension]:
    """Yield `column` if it is a category, or else those of its JSON keys that are."""
    if column.name not in values:
        return
    dialect = database.dialect
    sql = dialect.identifier_rules.quote_name(column.name)
    cells = values[column.name]
    semantics = infer_column_semantics(table, column, cells, has_static_types=dialect.expressions.has_static_types)
    if _is_category(table, column, semantics, cells):
        yield Dimension(sql, sql, origins=((table, column),))
    if not semantics.json_paths:
        return
    # One at a time, because `parse_documents` stops before the sample ends.
    documents = [document for cell in cells for document in json_paths.parse_documents([str(cell)], True)]
    for path in semantics.json_paths:
        keys = [key for key in path.keys if key is not None]
        if len(keys) < len(path.keys) or path.value_type not in ("string", "number", "boolean"):
            continue
        category = TypeCategory.INTEGER if path.value_type == "number" else TypeCategory.TEXT
        key_column = Column("_".join(keys), "json", category)
        key_cells = [_extract_json_scalar(document, keys) for document in documents]
        key_sql = dialect.expressions.build_json_scalar_sql(sql, column, keys, dialect.identifier_rules)
        if key_sql and _is_category(table, key_column, infer_column_semantics(table, key_column, key_cells), key_cells):
            last_key = key_column._replace(name=keys[-1])
            yield Dimension(".".join([sql, *keys]), key_sql, origins=((table, key_column), (table, last_key)))


def _extract_json_scalar(document: object, keys: Sequence[str]) -> Cell:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return None if document is None else str(document)


def _is_category(table: Table, column: Column, semantics: ColumnSemantics, cells: Sequence[Cell]) -> bool:
    """Return whether `cells` are harmless labels that recur. There may be many more than the schema would list."""
    counts = Counter(str(cell) for cell in cells if cell is not None)
    is_wide = _has_many_recurring_values(counts)
    # `semantics` takes text that seldom recurs in the sample for free text, and so for private.
    is_private = (
        is_sensitive_column(table, column, counts) if is_wide else semantics.sensitivity is not Sensitivity.PUBLIC
    )
    if is_private or semantics.semantic_type is SemanticType.TIME:
        return False
    if semantics.role in (ColumnRole.CATEGORY, ColumnRole.CURRENCY):
        return True
    if (2 * len(counts) > counts.total() and not is_wide) or identifiers.are_generated_identifiers(counts):
        return False
    if semantics.role is ColumnRole.TENANT or ends_with_word(column.name, *identifiers.SURROGATE_KEY_SUFFIXES):
        return False
    if semantics.semantic_type is SemanticType.TEXT:  # A natural key, such as a country code, is a category too.
        return not categories.has_free_text_name(column) and all(len(value) <= MAX_LABEL_LENGTH for value in counts)
    # A few durations are the terms on offer, whereas a few amounts would restate a sum.
    is_amount = measures.has_measure_name(column.name) and not ends_with_word(column.name, *_TERM_WORDS)
    return (
        semantics.semantic_type is SemanticType.NUMBER
        and not (identifiers.is_key_column(table, column) or is_amount)
        and len(counts) <= MAX_NUMERIC_VALUES
        and all(
            value.lstrip("-").removesuffix(".0").isdigit() for value in counts if value not in semantics.placeholders
        )
    )


def _has_many_recurring_values(counts: Counter[str]) -> bool:
    """Return whether the sample `counts` is mostly unique only because the column has hundreds of values."""
    frequencies = Counter(counts.values())
    singleton_count, doubleton_count = frequencies[1], frequencies[2]
    if 2 * len(counts) <= counts.total() or doubleton_count < MIN_DOUBLETONS:
        return False
    return len(counts) + singleton_count**2 / (2 * doubleton_count) <= MAX_CATEGORY_VALUES  # the Chao1 estimator


async def _list_joined_dimensions(
    database: Database, reference: Reference, own_dimensions: Sequence[Dimension]
) -> list[Dimension]:
    target, join = reference.target, reference.join
    quote = database.dialect.identifier_rules.quote_name
    if labels.has_sensitive_topic(target):
        return []
    values = await _read_values(database, target, join.table_sql)
    # The name in a small lookup table occurs only once there, and stands for the key unless that is a dimension.
    has_key_dimension = any(dimension.sql == join.key_sql and not dimension.join for dimension in own_dimensions)
    lookup_columns = [] if has_key_dimension else labels.list_lookup_columns(target)

    def iter_dimensions() -> Iterator[Dimension]:
        for column in target.columns:
            if column.name == reference.target_key_name or column.name not in values:
                continue
            if column in lookup_columns and not is_sensitive_column(target, column):
                yield Dimension(quote(column.name), quote(column.name), origins=((target, column),))
            else:
                yield from _iter_column_dimensions(database, target, column, values)

    dimensions = await run_in_worker(lambda: list(iter_dimensions()))
    if dimensions and await has_duplicate_target_keys(database, reference):
        return []
    return list(map(reference.attach_dimension, dimensions))
