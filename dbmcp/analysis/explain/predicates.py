"""Determines which index key can serve a predicate on one table, and why none can if it is not sargable."""

from collections.abc import Callable

from sqlglot import exp

from dbmcp.analysis.clauses import split_conjuncts
from dbmcp.analysis.explain.rewrites import build_rewrite_counterexample_sql, rewrite_as_sargable
from dbmcp.analysis.explain.source_text import SourceText
from dbmcp.analysis.explain.table_access import Filter, NonSargablePredicate, PredicateKind
from dbmcp.dialect.index_capabilities import IndexCapabilities, IndexKeyPart
from dbmcp.model.catalog import Column
from dbmcp.model.identifiers import IdentifierRules
from dbmcp.model.rows import TEMPORAL_CATEGORIES, TypeCategory

# Each comparison's operator, and its equivalent if the operands are swapped.
_OPERATORS: dict[type[exp.Expr], tuple[str, str]] = {
    exp.EQ: ("=", "="),
    exp.GT: (">", "<"),
    exp.GTE: (">=", "<="),
    exp.LT: ("<", ">"),
    exp.LTE: ("<=", ">="),
}
# Nodes that always return the same value for the same input, as an indexed expression must.
_IMMUTABLE_NODES = (
    *(exp.Lower, exp.Upper, exp.Trim, exp.Substring, exp.Left, exp.Right, exp.Length, exp.Coalesce, exp.Cast),
    *(exp.Abs, exp.Round, exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod, exp.Paren),
    *(exp.JSONExtractScalar, exp.JSONPath, exp.JSONPathPart),
    *(exp.Column, exp.Identifier, exp.Literal, exp.DataType, exp.DataTypeParam),
)
_BARE_COLUMN_FIX = "compare the bare column, or index a generated one"


class PredicateAnalyzer:
    """Converts single-table predicates to Filter objects."""

    def __init__(
        self,
        resolve_column: Callable[[exp.Column], Column],
        identifier_rules: IdentifierRules,
        capabilities: IndexCapabilities,
        source_text: SourceText,
    ) -> None:
        self._resolve_column = resolve_column
        self._identifier_rules = identifier_rules
        self._capabilities = capabilities
        self._source_text = source_text

    def parse_filter(self, node: exp.Expr) -> Filter:
        """Return the Filter for `node`, a predicate whose columns all belong to one table."""
        result = Filter(self._build_unqualified_sql(node))
        if isinstance(node, exp.Or):
            self._analyze_or_branches(node, result)
        elif isinstance(node, exp.Like | exp.ILike):
            self._analyze_like_pattern(node, result)
        elif parsed_comparison := _parse_constant_comparison(node):
            operand, result.kind, comparisons = parsed_comparison
            self._analyze_comparison(node, operand, comparisons, result)
        return result

    def build_index_key_part(self, operand: exp.Expr) -> IndexKeyPart | None:
        """Return the key part for `operand`, such as `name` or `lower(name)`, or None if it cannot be indexed."""
        operand = self.strip_parentheses_and_text_cast(operand)
        column = self._resolve_column(next(operand.find_all(exp.Column)))
        if isinstance(operand, exp.Column):
            return IndexKeyPart(column.name) if self._capabilities.can_index(column) else None
        has_one_column = all(node.name.lower() == column.name.lower() for node in operand.find_all(exp.Column))
        is_immutable = (
            all(isinstance(node, _IMMUTABLE_NODES) for node in operand.walk())
            and column.category not in TEMPORAL_CATEGORIES
        )
        has_temporal_cast = any(cast.to.is_type(*exp.DataType.TEMPORAL_TYPES) for cast in operand.find_all(exp.Cast))
        if self._capabilities.supports_expression_indexes and has_one_column and is_immutable and not has_temporal_cast:
            return IndexKeyPart(column.name, self._source_text.get_original_sql(operand, qualified=False))
        return None

    def detect_non_sargable_predicate(
        self, predicate: exp.Expr, operand: exp.Expr, key: IndexKeyPart | None
    ) -> NonSargablePredicate | None:
        """Return a NonSargablePredicate if `operand` is an expression, as in `lower(name) = 'a'`, otherwise None."""
        if isinstance(self.strip_parentheses_and_text_cast(operand), exp.Column):
            return None
        fix = "index the expression" if key else _BARE_COLUMN_FIX
        return NonSargablePredicate(
            self._resolve_column(next(operand.find_all(exp.Column))).name,
            self._source_text.get_original_sql(predicate),
            fix,
        )

    def strip_parentheses_and_text_cast(self, operand: exp.Expr) -> exp.Expr:
        """Return `operand` without parentheses and without a text-to-text cast, as in a view's `(name)::text`."""
        operand = operand.unnest()
        if (
            isinstance(operand, exp.Cast)
            and operand.to.is_type("text")
            and isinstance(cast_operand := operand.this.unnest(), exp.Column)
        ):
            column = self._resolve_column(cast_operand)
            return cast_operand if column.category is TypeCategory.TEXT and not column.enum_labels else operand
        return operand

    def _analyze_comparison(
        self, node: exp.Expr, operand: exp.Expr, comparisons: list[tuple[str, exp.Expr]], result: Filter
    ) -> None:
        """Set the key, kind and non-sargable details of `result` for a comparison of `operand` with constants."""
        operand = self.strip_parentheses_and_text_cast(operand)
        reference, *other_references = operand.find_all(exp.Column)
        column = self._resolve_column(reference)
        if any(self._resolve_column(other) != column for other in other_references):
            return
        if node.find(exp.Rand):
            fix = "the random value is drawn anew for each row, so draw it first and pass the number"
            result.non_sargable = NonSargablePredicate(column.name, self._source_text.get_original_sql(node), fix)
            return
        result.key = self.build_index_key_part(operand)
        result.non_sargable = self.detect_non_sargable_predicate(node, operand, result.key)
        values = [value for _, value in comparisons] or node.expressions
        if isinstance(operand, exp.Column) and (fix := self._suggest_implicit_cast_fix(column, values)):
            result.key = None
            result.non_sargable = NonSargablePredicate(column.name, self._source_text.get_original_sql(node), fix)
        if not result.non_sargable:
            return
        rewritten = rewrite_as_sargable(operand, comparisons, column, self._capabilities)
        if not rewritten:
            return
        reference_sql = self._source_text.get_original_sql(reference)
        rewrite = " AND ".join(f"{reference_sql} {operator} {value}" for operator, value in rewritten)
        column_sql = self._identifier_rules.quote_name(column.name)
        unqualified_rewrite = " AND ".join(f"{column_sql} {operator} {value}" for operator, value in rewritten)
        counterexample_sql = (
            f"CASE WHEN {result.sql} THEN 1 ELSE 0 END <> CASE WHEN {unqualified_rewrite} THEN 1 ELSE 0 END"
        )
        noncanonical_value_sql = build_rewrite_counterexample_sql(operand, column, column_sql, self._capabilities)
        if noncanonical_value_sql:
            counterexample_sql += f" OR {noncanonical_value_sql}"
        result.non_sargable = NonSargablePredicate(
            column=column.name,
            original_sql=result.non_sargable.original_sql,
            suggested_fix=result.non_sargable.suggested_fix if isinstance(operand, exp.Column) else _BARE_COLUMN_FIX,
            rewrite=rewrite,
            counterexample_sql=counterexample_sql,
            depends_on_data=bool(noncanonical_value_sql),
        )
        first_operator, _ = rewritten[0]
        result.key = IndexKeyPart(column.name)
        result.kind = PredicateKind.EQUAL if first_operator == "=" else PredicateKind.RANGE

    def _suggest_implicit_cast_fix(self, column: Column, values: list[exp.Expr]) -> str:
        """Return a fix if the engine would cast `column` to compare it, as in `text_column = 5`, otherwise ""."""
        numbers = [value for value in values if value.is_number]
        if (
            column.category is TypeCategory.TEXT
            and not column.enum_labels
            and self._capabilities.noncanonical_number_sql
            and numbers
        ):
            return "the column is text, so put the numbers in quotes, spelled as they are stored"
        if (
            column.category is TypeCategory.INTEGER
            and self._capabilities.widens_integers
            and not all(number.is_int for number in numbers)
        ):
            return "the column is an integer, so compare it with integers"
        return ""

    def _analyze_like_pattern(self, node: exp.Like | exp.ILike, result: Filter) -> None:
        """Update `result` for LIKE: `c LIKE 'abc%'` is a range, but `c LIKE '%abc'` and ILIKE are not sargable."""
        pattern = node.expression.this if isinstance(node.expression, exp.Cast) else node.expression
        if node.args.get("negate") or not pattern.is_string or not (reference := node.this.find(exp.Column)):
            return
        column = self._resolve_column(reference)
        if pattern.name.startswith(("%", "_")) or isinstance(node, exp.ILike):
            fix = f"such a pattern takes {self._capabilities.substring_search_advice}"
            result.non_sargable = NonSargablePredicate(column.name, self._source_text.get_original_sql(node), fix)
        elif column.category is TypeCategory.TEXT:
            key = self.build_index_key_part(node.this)
            result.key = key._replace(is_for_prefix_match=True) if key else None
            result.kind = PredicateKind.RANGE
            result.non_sargable = self.detect_non_sargable_predicate(node, node.this, key)
        elif column.category in TEMPORAL_CATEGORIES:
            result.non_sargable = NonSargablePredicate(
                column.name, self._source_text.get_original_sql(node), "compare the column with a range of dates"
            )

    def _analyze_or_branches(self, node: exp.Or, result: Filter) -> None:
        """Update `result` for an OR of sargable branches: `a = 1 OR a > 5` needs one key, `a = 1 OR b = 2` two."""
        branches = []
        for branch in node.flatten():
            filters = (
                self.parse_filter(conjunct) for conjunct in split_conjuncts(branch) if not isinstance(conjunct, exp.Or)
            )
            if not (
                sargable_filters := [candidate for candidate in filters if candidate.key and not candidate.non_sargable]
            ):
                return
            branches.append(min(sargable_filters, key=lambda candidate: candidate.kind.value))
        if len({branch.key for branch in branches}) == 1:
            result.key = branches[0].key
            result.kind = PredicateKind.RANGE
        else:
            result.branches = branches

    def _build_unqualified_sql(self, node: exp.Expr) -> str:
        node_copy = exp.Paren(this=node.copy())
        for original, column in zip(node.find_all(exp.Column), list(node_copy.find_all(exp.Column)), strict=True):
            column.replace(exp.column(self._resolve_column(original).name, quoted=True))
        return self._source_text.generate_sql(node_copy)


def _parse_constant_comparison(node: exp.Expr) -> tuple[exp.Expr, PredicateKind, list[tuple[str, exp.Expr]]] | None:
    """Return the operand with the column, the predicate kind and the (operator, value) pairs, or None.

    This accepts `c`, `NOT c`, `c > 1`, `1 < c`, `c = ANY (...)`, `c BETWEEN 1 AND 2`, `c IN (1, 2)` and `c IS NULL`.
    Only comparison operators and BETWEEN have pairs.
    """
    if isinstance(node, exp.Column):  # WHERE is_active
        return node, PredicateKind.EQUAL, []
    if isinstance(node, exp.Not):
        inner = node.this.unnest()
        return (inner, PredicateKind.EQUAL, []) if isinstance(inner, exp.Column) else None
    if not isinstance(node, (*_OPERATORS, exp.Between, exp.In, exp.Is)):
        return None
    column_operands = [child for child in node.iter_expressions() if child.find(exp.Column)]
    if len(column_operands) != 1:
        return None
    (operand,) = column_operands
    if type(node) in _OPERATORS:
        operator, swapped_operator = _OPERATORS[type(node)]
        if operand is node.expression:
            operator = swapped_operator
            value = node.this.unnest()
        else:
            value = node.expression.unnest()
        if isinstance(operand, exp.Any | exp.All):
            return None
        if isinstance(value, exp.Any):
            return operand, PredicateKind.LIST, []
        return operand, PredicateKind.EQUAL if operator == "=" else PredicateKind.RANGE, [(operator, value)]
    if operand is not node.this or node.args.get("negate"):
        return None
    if isinstance(node, exp.Between):
        return operand, PredicateKind.RANGE, [(">=", node.args["low"]), ("<=", node.args["high"])]
    return operand, PredicateKind.LIST if len(node.expressions) > 1 else PredicateKind.EQUAL, []
