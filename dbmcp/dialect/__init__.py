"""The differences between SQL dialects, as data that needs no connection."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from sqlglot import ErrorLevel, exp

from dbmcp.dialect.differences import DialectDifferences
from dbmcp.dialect.expressions import ExpressionBuilder
from dbmcp.dialect.guard_rules import GuardRules
from dbmcp.dialect.index_capabilities import IndexCapabilities
from dbmcp.model.identifiers import IdentifierRules
lazy from dbmcp.dialect.number_conversion import NumberConverter

# An alias, because `dataclass` evaluates the annotations of its fields, which would resolve the lazy import.
type NumberConverterFactory = Callable[[], NumberConverter]


@dataclass(frozen=True, slots=True)
class Dialect:
    """The description of one engine's SQL dialect."""

    display_name: str  # the product name, such as `PostgreSQL`
    identifier_rules: IdentifierRules
    guard_rules: GuardRules  # for the guard
    expressions: ExpressionBuilder  # for the SQL that trend and profile build
    differences: DialectDifferences  # for hints
    index_capabilities: IndexCapabilities | None = None  # for index advice; None where there are no indexes
    has_cheap_reads: bool = True  # False where schema and hints must not read a table's rows
    # A factory, so that a plain query does not import the converter.
    create_number_converter: NumberConverterFactory = lambda: NumberConverter()
    # Wraps a value so that it compares byte by byte, whatever its collation.
    binary_comparison_template: str = "{}"
    # Templates for the nodes that sqlglot would write in a form that fails or has another meaning on this engine.
    node_templates: Mapping[type[exp.Expr], str] = field(default_factory=dict)

    def generate_sql(self, node: exp.Expr) -> str:
        """Return the SQL for `node`, without comments. It serves dbmcp's own queries and notes, never the user's."""
        if self.node_templates and node.find(*self.node_templates):
            node = node.transform(self._apply_node_template)
        return node.sql(self.identifier_rules.sqlglot_dialect, comments=False, unsupported_level=ErrorLevel.IGNORE)

    def _apply_node_template(self, node: exp.Expr) -> exp.Expr:
        template = self.node_templates.get(type(node))
        arguments = {name: value for name, value in node.args.items() if isinstance(value, exp.Expr)}
        if not template or any(f"{{{name}}}" not in template for name in arguments):
            return node
        return exp.Var(this=template.format_map({name: self.generate_sql(value) for name, value in arguments.items()}))
