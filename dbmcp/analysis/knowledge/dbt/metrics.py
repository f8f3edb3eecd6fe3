"""Translates a simple dbt metric into the table, aggregate, filter and time column of a metric in the notes."""

import re
from typing import NamedTuple

from dbmcp.analysis.knowledge.dbt.properties import Properties, UnsupportedInputError
from dbmcp.analysis.knowledge.dbt.templates import has_template, parse_call

_AGGREGATE_FORMATS = {
    "sum": "sum({})",
    "count": "count({})",
    "count_distinct": "count(DISTINCT {})",
    "average": "avg({})",
    "min": "min({})",
    "max": "max({})",
    "sum_boolean": "sum(CASE WHEN {} THEN 1 ELSE 0 END)",
}
# Through one of these entities, a dimension belongs to the same row. A foreign entity leads to another model.
_OWN_ENTITY_TYPES = ("primary", "unique", "natural")
_FILTER_TAG = re.compile(r"\{\{[^{}]*\}\}")
# MetricFlow truncates a time dimension. For a grain of one day, only these tests give the same result without that.
_TRUNCATION_INDEPENDENT_TEST = re.compile(
    r"\s*(?:is\s+(?:not\s+)?null|(?:>=|<)\s*'\d{4}-\d\d-\d\d')\s*(?:$|\)|and\b|or\b)", re.IGNORECASE
)
_QUOTED_TEXT_OR_SPACING = re.compile(r"""('[^']*'|"[^"]*"|`[^`]*`)|(?:\s|--.*|/\*(?s:.*?)(?:\*/|\Z))+""")


class MetricSql(NamedTuple):
    """A metric as SQL over one model."""

    model: str  # a `ref(...)` call
    value: str
    conditions: list[str]
    time_column: str


def translate_metric(metric: Properties, semantic_models: list[Properties]) -> MetricSql:
    """Return the SQL of `metric`. Raise UnsupportedInputError unless it is exactly one aggregate of one model."""
    kind = metric.get_text("calculation_method", "type").lower() or "simple"
    if kind in _AGGREGATE_FORMATS:
        return _translate_legacy_metric(metric, kind)
    if kind != "simple":
        raise UnsupportedInputError(f"its type is {kind}, and only simple metrics are translated")
    semantic_model, measure = _find_measure(metric, semantic_models)
    if measure.get("non_additive_dimension"):
        raise UnsupportedInputError("it has a non_additive_dimension")
    type_params = metric.get_mapping("type_params")
    options = type_params.get_mapping("measure") or type_params
    value = _build_aggregate(measure.get_text("agg").lower(), measure.get_text("expr", "name"))
    if fill_value := options.get_text("fill_nulls_with"):
        # Only a sum or a count is reported as 0 for a period without rows.
        if fill_value != "0" or not value.startswith(("sum", "count")):
            raise UnsupportedInputError("fill_nulls_with is translated only as 0 for a sum or a count")
        value = f"coalesce({value}, 0)"
    time_dimension = measure.get_text("agg_time_dimension")
    time_dimension = time_dimension or semantic_model.get_mapping("defaults").get_text("agg_time_dimension")
    templates = [*_list_filter_templates(metric), *_list_filter_templates(type_params.get_mapping("measure"))]
    return MetricSql(
        semantic_model.get_text("model"),
        value,
        [_translate_filter(template, semantic_model, time_dimension) for template in templates],
        time_dimension and _get_element_sql(_find_element(semantic_model, "dimensions", time_dimension)),
    )


def _translate_legacy_metric(metric: Properties, kind: str) -> MetricSql:
    """Translate the form of dbt 1.0 to 1.5, which has `model`, `timestamp` and `filters`."""
    if any(metric.get_mapping("window").values()) or metric.get_text("window"):
        raise UnsupportedInputError("it has a window")
    filters = [
        [entry.get_text(key) for key in ("field", "operator", "value")] for entry in metric.get_entries("filters")
    ]
    if not all(map(all, filters)) or "filter" in metric or (metric.get("filters") and not filters):
        raise UnsupportedInputError("its filters need a field, an operator and a value")
    return MetricSql(
        metric.get_text("model"),
        _build_aggregate(kind, metric.get_text("expression", "sql") or "*"),
        [_normalize_sql(" ".join(parts)) for parts in filters],
        _normalize_sql(metric.get_text("timestamp")),
    )


def _find_measure(metric: Properties, semantic_models: list[Properties]) -> tuple[Properties, Properties]:
    """Return the semantic model of `metric`, and the measure or the inline properties that aggregate it."""
    type_params = metric.get_mapping("type_params")
    if aggregation := type_params.get_mapping("metric_aggregation_params"):
        measure = aggregation.with_values({"expr": type_params.get_text("expr") or metric.get_text("name")})
        model_name = aggregation.get_text("semantic_model")
        matches = [(model, measure) for model in semantic_models if model.get("name") == model_name]
    else:
        name = type_params.get_text("measure") or type_params.get_mapping("measure").get_text("name")
        matches = [
            (model, measure)
            for model in semantic_models
            for measure in model.get_entries("measures")
            if measure.get("name") == name
        ]
    if len(matches) != 1:
        raise UnsupportedInputError(f"{len(matches)} semantic models define its measure")
    return matches[0]


def _build_aggregate(kind: str, expression: str) -> str:
    if kind not in _AGGREGATE_FORMATS:
        raise UnsupportedInputError(f"its aggregation, {kind!r}, is not translated")
    if kind in ("sum", "count") and expression == "1":
        return "count(*)"
    return _AGGREGATE_FORMATS[kind].format(_normalize_sql(expression))


def _list_filter_templates(owner: Properties) -> list[str]:
    """Return the conditions in `filter`: a string or a list in YAML, and `where_filters` in a manifest."""
    value = owner.get_mapping("filter").get("where_filters", owner.get("filter"))
    items = value if isinstance(value, list) else [] if value in (None, "") else [value]
    templates = [item.get("where_sql_template") if isinstance(item, dict) else item for item in items]
    if not all(isinstance(template, str) for template in templates):
        raise UnsupportedInputError("its filter is not text")
    return list(map(str, templates))


def _translate_filter(template: str, semantic_model: Properties, time_dimension: str) -> str:
    """`{{ Dimension('order__is_paid') }} = true` becomes `(status = 'paid') = true`, by the dimension's `expr`."""
    own_entity_names = [
        entity.get_text("name")
        for entity in semantic_model.get_entries("entities")
        if entity.get_text("type").lower() in _OWN_ENTITY_TYPES
    ]
    local_prefixes = ("", semantic_model.get_text("primary_entity"), *own_entity_names)

    def translate_tag(match: re.Match[str]) -> str:
        call = parse_call(match[0])
        if not (call and call.arguments and call.function in ("Dimension", "TimeDimension", "Entity")):
            raise UnsupportedInputError(f"its filter has {match[0]}")
        prefix, _, name = str(call.arguments[0]).lower().rpartition("__")
        if prefix not in map(str.lower, local_prefixes) or "entity_path" in call.keywords:
            raise UnsupportedInputError(f"its filter needs a join for {call.arguments[0]}")
        key = "entities" if call.function == "Entity" else "dimensions"
        element = _find_element(semantic_model, key, time_dimension if name == "metric_time" else name)
        is_time = element.get_text("type").lower() == "time"
        grain = element.get_mapping("type_params").get_text("time_granularity") or element.get_text("granularity")
        grains = {str(value).lower() for value in (grain, *call.arguments[1:], *call.keywords.values())}
        if is_time and not (grains == {"day"} and _TRUNCATION_INDEPENDENT_TEST.match(template, match.end())):
            raise UnsupportedInputError(f"its filter truncates the time dimension {name}")
        sql = _get_element_sql(element)
        return sql if sql.isidentifier() else f"({sql})"

    return _normalize_sql(_FILTER_TAG.sub(translate_tag, template))


def _find_element(semantic_model: Properties, key: str, name: str) -> Properties:
    for element in semantic_model.get_entries(key):
        if element.get_text("name").lower() == name.lower():
            return element
    raise UnsupportedInputError(f"{name} is not among the {key} of its own semantic model")


def _get_element_sql(element: Properties) -> str:
    return _normalize_sql(element.get_text("expr", "name"))


def _normalize_sql(sql: str) -> str:
    """Return `sql` on one line and without comments, which would comment out the text that follows it."""
    if has_template(sql):
        raise UnsupportedInputError("its SQL is a template")
    return _QUOTED_TEXT_OR_SPACING.sub(lambda match: match[1] or " ", sql).strip()
