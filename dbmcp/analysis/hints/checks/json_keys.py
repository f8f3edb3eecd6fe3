"""Check for a JSON path that no row has, so that extracting it always gives NULL."""

from itertools import islice
from typing import NamedTuple

from sqlglot import exp

from dbmcp.analysis.clauses import get_string_literal
from dbmcp.analysis.column_semantics.lookup import get_column_semantics
from dbmcp.analysis.hints.comparisons import rewrite_sql
from dbmcp.analysis.hints.context import HintContext, is_small_table
from dbmcp.analysis.hints.notes import Note
from dbmcp.analysis.hints.probes import ProbeSource, Probing, read_counts, run_together
from dbmcp.analysis.hints.row_samples import format_large_count
from dbmcp.analysis.name_resolution import find_similar_names
from dbmcp.analysis.sampling import HINT_SAMPLE_ROWS, build_sample_sql
from dbmcp.analysis.scopes import ColumnOrigin
from dbmcp.model.semantics import JsonPath
from dbmcp.render.column_summary import format_json_path
from dbmcp.worker import call_on_event_loop

MAX_CHECKED_PATHS = 5
MAX_LISTED_PATHS = 10
_EXTRACTION_TYPES = (exp.JSONExtract, exp.JSONExtractScalar, exp.JSONBExtract, exp.JSONBExtractScalar, exp.JSONValue)
_EXTRACTION_NAMES = ("jsonb_extract_path", "jsonb_extract_path_text")


class JsonExtraction(NamedTuple):
    """An expression such as `meta -> 'utm' ->> 'source'`, with its column and its keys or array indexes."""

    node: exp.Expr
    column: exp.Column
    keys: tuple[str | int, ...]


def check_json_keys(context: HintContext) -> Probing[list[Note]]:
    """Return notes for `meta ->> 'source'` where the documents have only `utm.source`."""
    nodes = (node for node in context.tree.find_all(*_EXTRACTION_TYPES, exp.Anonymous) if not _is_extracted_from(node))
    extractions = islice(filter(None, map(parse_json_extraction, nodes)), MAX_CHECKED_PATHS)
    return (yield from run_together(_build_note(context, extraction) for extraction in extractions))


def parse_json_extraction(node: exp.Expr) -> JsonExtraction | None:
    """Return `node` as an extraction of a constant path from a column, or None."""
    keys: list[str | int] = []
    inner = node
    while not isinstance(inner, exp.Column):
        if isinstance(inner, exp.Cast | exp.Paren):
            inner = inner.this
        elif isinstance(inner, exp.Anonymous) and inner.name.lower() in (*_EXTRACTION_NAMES, "json_unquote"):
            keys[:0] = [argument.name for argument in inner.expressions[1:]]
            inner = inner.expressions[0]
        elif isinstance(inner, _EXTRACTION_TYPES):
            path = inner.args.get("path") or inner.expression
            if isinstance(path, exp.JSONPath):
                keys[:0] = [part.this if isinstance(part.this, str | int) else 0 for part in path.expressions[1:]]
            elif text := get_string_literal(path):  # `#> '{utm,source}'`
                keys[:0] = [key.strip() for key in text.strip("{}").split(",")]
            else:
                return None
            inner = inner.this
        else:
            return None
    return JsonExtraction(node, inner, tuple(keys)) if keys else None


def describe_json_keys(context: HintContext, origin: ColumnOrigin) -> str:
    """Return text such as `meta has the keys channel, utm.source`, or an empty string if none may be listed."""
    paths = _read_json_paths(context, origin)
    texts = [format_json_path(path) for path in paths[:MAX_LISTED_PATHS]] + ["…"] * (len(paths) > MAX_LISTED_PATHS)
    return f"{origin.column.name} has the keys {', '.join(texts)}" if texts else ""


def _is_extracted_from(node: exp.Expr) -> bool:
    return (
        node.parent is not None
        and not isinstance(node.parent, exp.Cast | exp.Paren)
        and bool(parse_json_extraction(node.parent))
    )


def _read_json_paths(context: HintContext, origin: ColumnOrigin) -> tuple[JsonPath, ...]:
    semantics = call_on_event_loop(lambda: get_column_semantics(context.database, [origin.table]))
    return semantics[origin.table.name][origin.column.name].json_paths


def _build_note(context: HintContext, extraction: JsonExtraction) -> Probing[Note | None]:
    origin = context.get_scopes().resolve_column_origin(extraction.column)
    if not origin or origin.column.is_masked:
        return None
    table, column = context.quote_table_and_column(origin)
    is_sample = not is_small_table(origin.table)
    from_sql = f"({build_sample_sql(column, table, HINT_SAMPLE_ROWS)}) AS head" if is_sample else table
    source = ProbeSource(from_sql, is_large=not origin.table.is_stored)
    value_sql = rewrite_sql(context, extraction.node, [(extraction.column, column)])
    counts = yield from read_counts(source.aggregate(f"COUNT({value_sql})"), source.aggregate(f"COUNT({column})"))
    if not counts or counts[0] or not counts[1]:
        return None
    documents = format_large_count(counts[1], "sampled document" if is_sample else "document")
    text = f"{context.format_sql_excerpt(extraction.node)} is NULL in all {documents}"
    paths = _read_json_paths(context, origin)
    if keys := _find_intended_keys(extraction, paths):
        if keys == extraction.keys:  # The key exists, with the value null or outside the counted rows.
            return None
        text += f", which have the key {'.'.join(keys)}. Use {_build_extraction_sql(context, extraction, keys)}."
    elif description := describe_json_keys(context, origin):
        text += f"; {description}"
    return Note(text, (id(extraction.node), (origin.table.name, origin.column.name, extraction.keys)))


def _find_intended_keys(extraction: JsonExtraction, paths: tuple[JsonPath, ...]) -> tuple[str, ...]:
    """Return the most common path outside arrays whose last key is, or else resembles, that of `extraction`."""
    keys_by_name = {path.keys[-1] or "": tuple(map(str, path.keys)) for path in reversed(paths) if all(path.keys)}
    name = str(extraction.keys[-1])
    names = [name] if name in keys_by_name else find_similar_names(name, keys_by_name)
    return keys_by_name[names[0]] if names else ()


def _build_extraction_sql(context: HintContext, extraction: JsonExtraction, keys: tuple[str, ...]) -> str:
    """Return the query's own kind of extraction for `keys`."""
    node = extraction.node.copy()
    if isinstance(node, exp.Anonymous) and node.name.lower() in _EXTRACTION_NAMES:
        node.set("expressions", [extraction.column.copy(), *map(exp.Literal.string, keys)])
        return context.generate_sql(node)
    call = node.find(*_EXTRACTION_TYPES) or node
    call.set("this", extraction.column.copy())
    if isinstance(call.expression, exp.Literal):
        call.set("expression", exp.Literal.string(f"{{{','.join(keys)}}}"))
    elif call.args.get("only_json_types") and len(keys) > 1:  # `meta -> 'utm' ->> 'source'`
        call.set("this", exp.JSONExtract(this=call.this, expression=_build_path(keys[:-1]), only_json_types=True))
        call.set("expression", _build_path(keys[-1:]))
    else:
        call.set("path" if isinstance(call, exp.JSONValue) else "expression", _build_path(keys))
    return context.generate_sql(node)


def _build_path(keys: tuple[str, ...]) -> exp.JSONPath:
    return exp.JSONPath(expressions=[exp.JSONPathRoot(), *(exp.JSONPathKey(this=key) for key in keys)])
