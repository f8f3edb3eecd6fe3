"""Check for a SUM, AVG or COUNT over rows that a join repeats.

In `SELECT SUM(o.total) FROM orders o JOIN items i ON i.order_id = o.id`, the aggregate's grain is `orders`, and `items`
is the fan-out source. Keys identify candidate sources. A sample of a candidate shows whether it has duplicate join
keys, and a variant of the query shows whether any duplicates remain after its filters.
"""

from dataclasses import dataclass
from enum import Enum, auto

from sqlglot import exp

from dbmcp.analysis.clauses import is_windowed, list_group_by_terms
from dbmcp.analysis.column_semantics import measures
from dbmcp.analysis.hints.checks.fan_out.join_graph import JoinGraph, JoinTooComplexError, SourceColumn
from dbmcp.analysis.hints.checks.fan_out.repetition import measure_fan_out_factor
from dbmcp.analysis.hints.context import HintContext, is_small_table
from dbmcp.analysis.hints.notes import Note, RepeatingSource
from dbmcp.analysis.sampling import HINT_FULL_SCAN_ROWS, HINT_SAMPLE_ROWS, build_sample_sql
from dbmcp.analysis.scopes import FromItem, ScopeResolver
from dbmcp.model.catalog import Table, TableName
lazy from dbmcp.analysis.hints.checks.fan_out.undeclared_keys import (
    has_duplicates_of_first_keys,
    is_inferred_key_target,
    measure_undeclared_keys,
)

MAX_NOTES = 2
MAX_NAMED_TABLES = 3
MAX_JUNCTION_TABLE_COLUMNS = 3
MIN_CHILD_TO_PARENT_RATIO = 1.5  # of row estimates; above it, a child table is assumed to have duplicate join keys
MIN_UNIQUE_DISTINCT_FRACTION = 0.8  # of the non-NULL rows; below 1 because the statistics are estimates
MIN_REPORTED_FACTOR = 1.05  # a lower factor would be printed as 1.0


class KeyDuplication(Enum):
    """Whether a table has several rows for one value of a join key, and how that is known."""

    UNIQUE = auto()
    UNKNOWN = auto()  # only running the join can show it
    LIKELY = auto()  # judged by declared keys or row estimates, because no sampled rows show it
    MEASURED = auto()


@dataclass(frozen=True, slots=True)
class FanOutSource:
    """A FROM item that can have several rows for each row of an aggregate's grain."""

    source: FromItem
    is_certain: bool  # its duplicate rows are known to match the join, without running it
    needs_measurement: bool  # nothing but running the join justifies a note


def check_fan_out(context: HintContext) -> list[Note]:
    """Return notes for the aggregates whose result a join inflates, at most one for each grain."""
    calls = [call for call in context.tree.find_all(exp.Sum, exp.Avg, exp.Count) if _is_duplicate_sensitive(call)]
    if not calls or not context.tree.find(exp.Join):
        return []
    scopes = context.get_scopes()
    analyzers: dict[int, _JoinAnalyzer] = {}
    notes_by_grain: dict[tuple[FromItem, ...], Note] = {}
    for call in calls:
        if not (select := call.parent_select) or len(notes_by_grain) == MAX_NOTES:
            continue
        try:
            if id(select) not in analyzers:
                analyzers[id(select)] = _JoinAnalyzer(context, scopes, select)
            analyzer = analyzers[id(select)]
            grain = analyzer.get_aggregate_grain(call)
            if grain not in notes_by_grain and (note := analyzer.build_verified_note(call)):
                notes_by_grain[grain] = note
        except JoinTooComplexError:
            context.skip_reasons.append("the join is too complex")
    return list(notes_by_grain.values())


def _is_duplicate_sensitive(call: exp.Expr) -> bool:
    return not isinstance(call.this, exp.Distinct) and not is_windowed(call)


class _JoinAnalyzer:
    """Finds the fan-out in the joins of one SELECT."""

    def __init__(self, context: HintContext, scopes: ScopeResolver, select: exp.Select) -> None:
        self._context = context
        self._scopes = scopes
        self._select = select
        self._measured_keys: dict[TableName, list[frozenset[str]]] = {}
        self._graph = JoinGraph(scopes, select, self._measured_keys)
        self._group_terms = list_group_by_terms(select)
        self._grouped_columns = {
            column for term in self._group_terms for column in self._graph.get_source_columns(term)
        }

    def get_aggregate_grain(self, call: exp.Expr) -> tuple[FromItem, ...]:
        """Return the sources that `call` reads, each of whose rows it should count once."""
        expression = call.parent if isinstance(call.parent, exp.Filter) else call
        used_sources = {column.source for column in self._graph.get_source_columns(expression)}
        return tuple(source for source in self._graph.sources if source in used_sources)

    def build_verified_note(self, call: exp.Expr) -> Note | None:
        """Return a note if the join repeats the rows that `call` aggregates, otherwise None.

        An undeclared key can show that the repetition is intended, as in `COUNT(c.id) ... GROUP BY c.id`. Such keys are
        measured only if there is a note, so that a correct query costs no read for them.
        """
        note = self._build_fan_out_note(call)
        if not note or self._measured_keys:
            return note
        self._measured_keys.update(measure_undeclared_keys(self._context, self._graph))
        return self._build_fan_out_note(call) if self._measured_keys else note

    def _build_fan_out_note(self, call: exp.Expr) -> Note | None:
        graph = self._graph
        grain = self.get_aggregate_grain(call)
        if len(graph.sources) < 2:
            return None
        value_columns = graph.get_value_columns(call)
        has_one_row_per_group = graph.compute_dependency_closure((), self._grouped_columns)[0].issuperset(grain)
        are_all_joins_to_one = graph.compute_dependency_closure(graph.sources[:1])[0].issuperset(graph.sources)
        if not value_columns or (isinstance(call, exp.Count) and (has_one_row_per_group or are_all_joins_to_one)):
            return self._build_row_count_note(call)
        if isinstance(call, exp.Avg) and has_one_row_per_group:
            return None
        # Only a per-unit measure is likely to need reads, so it is tested last.
        ordered_columns = sorted(value_columns, key=lambda column: measures.is_per_unit_measure(column.stored_name))
        if all(self._is_repetition_intended(column, call) for column in ordered_columns):
            return None
        if note := self._build_within_groups_note(call, grain):
            return note
        has_grand_total = all(measures.has_meaningful_grand_total(column.stored_name) for column in value_columns)
        if isinstance(call, exp.Sum) and self._group_terms and has_grand_total and not has_one_row_per_group:
            return self._build_across_groups_note(call, grain)
        return None

    def _is_repetition_intended(self, column: SourceColumn, call: exp.Expr) -> bool:
        """Return whether `column` should count once for each joined row, like a film's price for each rental."""
        table = column.source.table
        column_name = column.stored_name
        first_source = self._graph.sources[0]
        if measures.is_document_total(_get_display_name(column.source), column_name):
            return False
        is_per_unit = measures.is_per_unit_measure(column_name)
        is_attribute = is_per_unit or (table is not None and measures.is_dimension_attribute(table, column_name))
        if is_attribute and column.source is not first_source and self._has_grain_of(first_source):
            return True
        if not (is_per_unit and isinstance(call, exp.Sum) and table) or measures.is_event_table(table):
            return False
        fact_sources = (
            source for source in self._graph.sources if source.table and not _is_junction_table(source.table)
        )
        return any(map(self._has_grain_of, fact_sources))

    def _has_grain_of(self, source: FromItem) -> bool:
        """Return whether the join yields each row of `source` at most once."""
        return self._find_fan_out_source((source,), set()) is None

    def _build_within_groups_note(self, call: exp.Expr, grain: tuple[FromItem, ...]) -> Note | None:
        if not (fan_out := self._find_fan_out_source(grain, self._grouped_columns)):
            return None
        factor = measure_fan_out_factor(self._context, self._graph, call, grain, within_groups=True)
        if factor == 1 or (factor is None and fan_out.needs_measurement):
            return None
        repeating_sources = self._list_repeating_sources(call, grain, factor, within_groups=True)
        grain_name = _get_display_name(self._get_finest_grained_source(grain))
        repeating_names = _format_source_names(repeating_sources)
        verb = "is" if factor or fan_out.is_certain else "may be"
        effect = "skewed" if isinstance(call, exp.Avg) else "inflated"
        fix_target = "those" if len(repeating_sources) > 1 else repeating_names
        fix = "Use COUNT(DISTINCT …)" if isinstance(call, exp.Count) else f"Aggregate {fix_target} first, or use EXISTS"
        text = (
            f"{self._context.format_sql_excerpt(call)} {verb} {effect}: each {grain_name} row counts once "
            f"for every {repeating_names} row that it joins{_format_average_repetition(factor)}. {fix}."
        )
        return Note(text, tuple(map(RepeatingSource, repeating_sources)))

    def _build_across_groups_note(self, call: exp.Expr, grain: tuple[FromItem, ...]) -> Note | None:
        """Return a note if one row is summed in several groups, as in `SUM(o.total) ... GROUP BY tag`."""
        if not (fan_out := self._find_fan_out_source(grain, set())):
            return None
        factor = measure_fan_out_factor(self._context, self._graph, call, grain, within_groups=False)
        if factor == 1 or (factor is None and fan_out.needs_measurement):
            return None
        verb = "is" if factor or fan_out.is_certain else "may be"
        grain_name = _get_display_name(self._get_finest_grained_source(grain))
        repeating_sources = self._list_repeating_sources(call, grain, factor, within_groups=False)
        text = (
            f"{self._context.format_sql_excerpt(call)} {verb} inflated across groups: "
            f"the join to {_format_source_names(repeating_sources)} repeats each {grain_name} row"
            f"{_format_average_repetition(factor)}, so the groups add up to more than the total. "
            f"To add them, join one row to each {grain_name} row."
        )
        return Note(text, tuple(map(RepeatingSource, repeating_sources)))

    def _list_repeating_sources(
        self, call: exp.Expr, grain: tuple[FromItem, ...], factor: float | None, within_groups: bool
    ) -> list[FromItem]:
        """Return the sources that contribute to `factor`. If it is None, return all that have duplicate join keys.

        After the query's filters, a source repeats rows only if adding it to the grain lowers the factor.
        """
        fixed_columns = self._grouped_columns if within_groups else set()
        candidates: list[FromItem] = []
        while fan_out := self._find_fan_out_source((*grain, *candidates), fixed_columns):
            candidates.append(fan_out.source)
        sources = []
        for count, candidate in enumerate(candidates, 1):
            remaining_factor = None
            if factor and count < len(candidates):
                finer_grain = (*grain, *candidates[:count])
                remaining_factor = measure_fan_out_factor(self._context, self._graph, call, finer_grain, within_groups)
            if remaining_factor is None or remaining_factor != factor:
                sources.append(candidate)
            if remaining_factor == 1:
                break
            factor = remaining_factor
        return sources[:MAX_NAMED_TABLES]

    def _build_row_count_note(self, call: exp.Expr) -> Note | None:
        """Return a note for `COUNT(*)` over a join whose rows do not correspond to those of any one table."""
        graph = self._graph
        table_names = [source.table.name for source in graph.sources if source.table]
        if len(set(table_names)) < len(table_names):
            return None  # A self-join counts pairs deliberately.
        grouped_sources = {column.source for column in self._grouped_columns}
        if any(
            graph.compute_dependency_closure([root, *grouped_sources])[0].issuperset(graph.sources)
            for root in graph.sources
        ):
            return None
        fan_outs = []
        for root in graph.sources:
            if not (fan_out := self._find_fan_out_source((root, *grouped_sources), set())):
                return None
            fan_outs.append(fan_out)
        factors = []
        for root, fan_out in zip(graph.sources, fan_outs, strict=True):
            factor = measure_fan_out_factor(self._context, graph, call, [root], within_groups=True)
            if factor == 1 or (factor is None and fan_out.needs_measurement):
                return None
            factors.append(factor)
        first = fan_outs[0]
        second = fan_outs[graph.sources.index(first.source)]
        pair_factor = factors[graph.sources.index(first.source)] if len(factors) == 2 else None
        verb = "is" if all(factors) else "may be"
        text = (
            f"{self._context.format_sql_excerpt(call)} {verb} inflated: "
            f"the join pairs each {_get_display_name(first.source)} row with "
            f"several {_get_display_name(second.source)} rows{_format_average_repetition(pair_factor)}, "
            "and counts the pairs. Use COUNT(DISTINCT …), or aggregate first."
        )
        return Note(text, (RepeatingSource(first.source), RepeatingSource(second.source)))

    def _find_fan_out_source(
        self, grain: tuple[FromItem, ...], fixed_columns: set[SourceColumn]
    ) -> FanOutSource | None:
        """Return a source with several rows for each row of `grain` and value of `fixed_columns`, or None."""
        graph = self._graph
        fixed_sources = set(grain)
        while True:
            single_row_sources, known_columns = graph.compute_dependency_closure(fixed_sources, fixed_columns)
            candidates = (
                source
                for source in graph.sources
                if source not in single_row_sources and graph.get_equijoined_sources(source) & single_row_sources
            )
            candidate = next(candidates, None)
            if not candidate:
                return None
            column_names = [column.column for column in known_columns if column.source is candidate]
            join_columns = [name for name in column_names if graph.get_equijoined_sources(candidate, name)]
            other_columns = [name for name in column_names if name not in join_columns]
            parent_sources = graph.get_equijoined_sources(candidate) & single_row_sources
            parents = [source.table for source in parent_sources if source.table]
            duplication = KeyDuplication.LIKELY
            if candidate.table and join_columns:
                duplication = self._detect_key_duplication(
                    candidate.table, sorted(join_columns), sorted(other_columns), parents
                )
            if join_columns and duplication is not KeyDuplication.UNIQUE:
                has_foreign_key = _has_enforced_foreign_key(candidate.table, join_columns, parents)
                always_matches = has_foreign_key and not graph.filtered_sources
                is_certain = duplication is KeyDuplication.MEASURED and always_matches
                return FanOutSource(candidate, is_certain, needs_measurement=duplication is KeyDuplication.UNKNOWN)
            fixed_sources.add(candidate)

    def _detect_key_duplication(
        self, table: Table, join_columns: list[str], other_columns: list[str], parents: list[Table]
    ) -> KeyDuplication:
        """Return whether `table` has several rows for one value of `join_columns` and `other_columns`."""
        context = self._context
        columns = [column for name in (*join_columns, *other_columns) if (column := table.get_column(name))]
        if len(columns) < len(join_columns) + len(other_columns):
            return KeyDuplication.UNIQUE  # A column that the catalog lacks is a system column, such as rowid.
        quoted_names = [context.identifier_rules.quote_name(column.name) for column in columns]
        column_list = ", ".join(quoted_names)
        sample_size = HINT_FULL_SCAN_ROWS if is_small_table(table) else HINT_SAMPLE_ROWS
        sample_sql = build_sample_sql(column_list, self._scopes.catalog.format_table_name(table.name), sample_size)
        counts_sql = (
            f"SELECT COUNT(*) AS n, COUNT({quoted_names[0]}) AS joining "
            f"FROM ({sample_sql}) AS head GROUP BY {column_list}"
        )
        rows = context.try_read_rows(f"SELECT SUM(n), MAX(joining) FROM ({counts_sql}) AS counts")
        row_estimate = table.row_estimate or 0
        if rows and rows[0][0]:
            sampled_count, max_rows_per_key = (float(cell or 0) for cell in rows[0])
            if max_rows_per_key > 1:
                return KeyDuplication.MEASURED
            # A partial sample can miss duplicates, which must exist if the table has more rows than its parent.
            outnumbers_parent = not other_columns and any(
                row_estimate > MIN_CHILD_TO_PARENT_RATIO * (parent.row_estimate or row_estimate) for parent in parents
            )
            if sampled_count == sample_size and outnumbers_parent:
                # The row estimates prove nothing if the smaller table is the one that references the other.
                is_referenced = is_inferred_key_target(context, table, join_columns, parents)
                return KeyDuplication.UNKNOWN if is_referenced else KeyDuplication.LIKELY
            if sampled_count < sample_size or len(columns) > 1:
                return KeyDuplication.UNIQUE
            has_later_duplicates = has_duplicates_of_first_keys(context, table, columns[0])
            if has_later_duplicates is not None:
                return KeyDuplication.MEASURED if has_later_duplicates else KeyDuplication.UNIQUE
        is_sample_unique = bool(rows and rows[0][0])
        if (rows is None or is_sample_unique) and len(columns) == 1:
            statistics = context.get_column_statistics(table, columns[0])
            row_count = row_estimate or statistics.table_row_count
            if statistics.distinct_count and row_count:
                non_null_fraction = 1 - (statistics.null_fraction or 0)
                if statistics.distinct_count < MIN_UNIQUE_DISTINCT_FRACTION * row_count * non_null_fraction:
                    return KeyDuplication.MEASURED
                return KeyDuplication.UNIQUE
        if is_sample_unique:
            return KeyDuplication.UNIQUE
        for _, key in self._scopes.catalog.incoming_foreign_keys.get(table.name, ()):
            if not key.caveat and set(map(str.lower, key.target_columns)) <= {*join_columns, *other_columns}:
                return KeyDuplication.UNIQUE  # The target of a foreign key is assumed to be unique.
        is_child = any(set(map(str.lower, key.columns)) <= set(join_columns) for key in table.foreign_keys)
        return KeyDuplication.LIKELY if is_child or table.unique_keys else KeyDuplication.UNIQUE

    def _get_finest_grained_source(self, grain: tuple[FromItem, ...]) -> FromItem:
        return max(grain, key=lambda source: len(self._graph.compute_dependency_closure([source])[0]))


def _has_enforced_foreign_key(table: Table | None, column_names: list[str], parents: list[Table]) -> bool:
    """Return whether an enforced foreign key on `column_names` of `table` references one of `parents`."""
    parent_names = {parent.name for parent in parents}
    return any(
        not key.caveat and key.target in parent_names and set(map(str.lower, key.columns)) == set(column_names)
        for key in (table.foreign_keys if table else ())
    )


def _is_junction_table(table: Table) -> bool:
    """Return whether `table` appears to only link the rows of other tables, judging by its key and column count."""
    return len(table.primary_key) > 1 or (not table.primary_key and len(table.columns) <= MAX_JUNCTION_TABLE_COLUMNS)


def _get_display_name(source: FromItem) -> str:
    if source.table:
        return source.table.name.name
    return source.node.name or source.alias or "subquery"


def _format_source_names(sources: list[FromItem]) -> str:
    return " × ".join(dict.fromkeys(map(_get_display_name, sources)))


def _format_average_repetition(factor: float | None) -> str:
    if not factor:
        return ""
    return (
        f" ({factor:.1f} times on average)" if factor >= MIN_REPORTED_FACTOR else f" ({100 * (factor - 1):.2g}% more)"
    )
