"""Decides whether a query's conditions imply a rule's, by searching for a row that is a counterexample.

Comparisons can distinguish only the constants and the gaps between them, so a few values of each column are enough.
In all conditions, an unqualified column belongs to the rule's table.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal
from enum import Enum, auto
from itertools import product

from sqlglot import exp

from dbmcp.analysis.clauses import list_columns_outside_subqueries, split_conjuncts
from dbmcp.analysis.column_semantics.booleans import is_declared_flag
from dbmcp.analysis.hints.checks.rules.evaluation import (
    UNDETERMINED,
    Evaluator,
    Value,
    convert_to_number,
    parse_constant,
)
from dbmcp.model.catalog import Column, Table
from dbmcp.model.rows import TypeCategory
from dbmcp.worker import raise_if_cancelled

MAX_EVALUATED_NODES = 200_000
_NUMBER_CATEGORIES = (TypeCategory.INTEGER, TypeCategory.DECIMAL, TypeCategory.FLOAT, TypeCategory.BOOLEAN)
_EPSILON = Decimal("1e-9")


class Implication(Enum):
    """How the rows that a query selects relate to a rule's condition."""

    IMPLIED = auto()  # none violates it, or that cannot be decided
    CONTRADICTED = auto()  # all violate it
    OMITTED = auto()  # some do and some do not


def compare_conditions(premises: Sequence[exp.Expr], rule: exp.Expr, table: Table, ignores_case: bool) -> Implication:
    """Return how `rule` relates to the rows of `table` for which all `premises` are true.

    A row for which `rule` is NULL is no violation: `kind IS DISTINCT FROM 'test'` obeys `kind <> 'test'`.
    """
    rule_columns = list_column_keys(rule)
    conjuncts = [
        (conjunct, columns <= rule_columns)
        for premise in premises
        for conjunct in split_conjuncts(premise)
        if (columns := list_column_keys(conjunct)) & rule_columns
    ]
    keys_by_node_id: dict[int, tuple[exp.Expr, str]] = {}  # holds each node, so that its id is not reused
    row: dict[str, Value] = {}

    def get_variable(node: exp.Expr) -> Value:
        if id(node) not in keys_by_node_id:
            keys_by_node_id[id(node)] = node, _build_variable_key(node)
        return row.get(keys_by_node_id[id(node)][1], UNDETERMINED)

    evaluator = Evaluator(get_variable, ignores_case)
    evaluator.evaluate_condition(rule)
    variables = {key: node for node, key in keys_by_node_id.values()}
    nodes = [node for condition in (rule, *(conjunct for conjunct, _ in conjuncts)) for node in condition.walk()]
    candidates = [_list_candidate_values(variable, table, nodes) for variable in variables.values()]
    if math.prod(map(len, candidates)) * len(nodes) > MAX_EVALUATED_NODES:
        return Implication.IMPLIED if conjuncts else Implication.OMITTED

    outcomes = set()
    for values in product(*candidates):
        raise_if_cancelled()
        row = dict(zip(variables, values, strict=True))
        truths = ((evaluator.evaluate_condition(node), is_confined) for node, is_confined in conjuncts)
        # A condition on the rule's columns alone that cannot be computed, such as `year(t) = 2024`, is trusted.
        if all(truth is True or (truth is UNDETERMINED and not is_confined) for truth, is_confined in truths):
            outcomes.add(evaluator.evaluate_condition(rule))
    if False not in outcomes:
        return Implication.IMPLIED
    return Implication.OMITTED if True in outcomes or not conjuncts else Implication.CONTRADICTED


def list_column_keys(node: exp.Expr) -> set[str]:
    """Return the lowercase names of the columns in `node`, with their qualifiers, except those in subqueries."""
    return set(map(_build_variable_key, list_columns_outside_subqueries(node)))


def _build_variable_key(node: exp.Expr) -> str:
    if isinstance(node, exp.Column):
        return ".".join(part.name for part in node.parts).lower()
    return node.sql(comments=False).replace('"', "").lower()


def _list_candidate_values(variable: exp.Expr, table: Table, nodes: list[exp.Expr]) -> list[Value]:
    """Return NULL if it is allowed, and a value at, below and above each constant that `variable` is compared with."""
    column = table.get_column(variable.name) if isinstance(variable, exp.Column) else None
    column = column or Column("", "", TypeCategory.OTHER)
    constants = set(_iter_compared_constants(variable, nodes))
    values: set[Value] = {None} if column.is_nullable else set()
    if column.enum_labels:
        return [*values, *column.enum_labels, *constants]
    if column.category in _NUMBER_CATEGORIES:
        constants = {number for number in map(convert_to_number, constants) if number is not None}
    is_flag = not constants or is_declared_flag(column) or any(isinstance(item, bool) for item in constants)
    if is_flag and constants <= {False, True}:
        return [*values, False, True]
    for constant in constants:
        values.update(_list_neighbors(constant, column.category))
    return list(values)


def _iter_compared_constants(variable: exp.Expr, nodes: list[exp.Expr]) -> Iterator[bool | Decimal | str]:
    key = _build_variable_key(variable)

    def is_variable(node: exp.Expr) -> bool:
        return type(node) is type(variable) and _build_variable_key(node) == key

    for predicate in nodes:
        if not isinstance(predicate, exp.Predicate | exp.Case):
            continue
        operands = list(predicate.walk(prune=lambda node: node.is_number or is_variable(node)))
        for node in operands if any(map(is_variable, operands)) else ():
            constant = bool(node.this) if isinstance(node, exp.Boolean) else parse_constant(node)
            if constant is not None:
                yield constant


def _list_neighbors(constant: bool | Decimal | str, category: TypeCategory) -> list[Value]:
    if not isinstance(constant, str):
        number = Decimal(constant)
        if category is TypeCategory.INTEGER:  # nothing is between 0 and 1, so `> 0` is `>= 1`
            return [number.to_integral_value() + offset for offset in (-1, 0, 1)]
        return [number - _EPSILON, number, number + _EPSILON]
    if category is TypeCategory.DATE:
        with suppress(ValueError, OverflowError):
            return [str(date.fromisoformat(constant) + timedelta(offset)) for offset in (-1, 0, 1)]
    return ["", constant, constant + "\0"]  # A LIKE pattern matches itself, so it needs no value of its own.
