"""How a query accesses each table (filters, joins, order and limit), and the plan steps that perform that access."""

import re
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from dbmcp.dialect.index_capabilities import IndexKeyPart
from dbmcp.model.catalog import Catalog, Table, TableKind
from dbmcp.model.plans import Plan, PlanOperation, PlanStep
from dbmcp.worker import raise_if_cancelled

# A string literal (skipped), or a name with its optional qualifier: o."user id". The groups are qualifier and name.
_VALUE_OR_NAME = re.compile(r"""'(?:[^']|'')*'|((?:(?:\w+|"[^"]*"|`[^`]*`)\.)*)(\w+|"[^"]*"|`[^`]*`)""")


class PredicateKind(Enum):
    """The form of a predicate, from most to least selective: `c = 1`, `c IN (1, 2)` and `c > 1`."""

    EQUAL = auto()
    LIST = auto()
    RANGE = auto()


class NonSargablePredicate(NamedTuple):
    """A condition that an index on its column cannot serve as written."""

    column: str
    original_sql: str
    suggested_fix: str = ""  # a description of the fix, used if there is no rewrite
    rewrite: str = ""
    counterexample_sql: str = ""  # unqualified like `Filter.sql`; true for a row on which the rewrite is wrong
    depends_on_data: bool = False  # the rewrite is valid only for some value formats, and not all rows were checked


@dataclass(eq=False)
class Filter:
    """A predicate whose columns all belong to one table."""

    sql: str  # over the table's own column names, without a qualifier
    key: IndexKeyPart | None = None  # the index key part that would serve it, after any rewrite
    kind: PredicateKind = PredicateKind.EQUAL
    non_sargable: NonSargablePredicate | None = None
    branches: list[Filter] = field(default_factory=list)  # of an OR, if each has a key


class JoinPredicate(NamedTuple):
    """An equality by which a table's rows can be looked up for each row of another table."""

    key: IndexKeyPart
    other: TableAccess | None  # None for a scalar subquery
    other_column: str = ""
    is_correlated: bool = False
    non_sargable: NonSargablePredicate | None = None


@dataclass(eq=False)
class TableAccess:
    """One reference to a table in a query, with everything that determines which index could serve it."""

    table: Table
    alias: str
    filters: list[Filter] = field(default_factory=list)
    join_predicates: list[JoinPredicate] = field(default_factory=list)
    order: list[IndexKeyPart] = field(default_factory=list)  # set if ORDER BY has only this table's columns
    limit: int | None = None  # set if an ordered read can stop after this many result rows
    is_min_or_max: bool = False  # `order` and `limit` represent min() or max()
    columns: set[str] | None = field(default_factory=set)  # the columns that the query reads; None for `*`
    steps: list[PlanStep] = field(default_factory=list)

    @property
    def all_filters(self) -> list[Filter]:
        """The filters, each followed by its OR branches."""
        return [predicate for parent in self.filters for predicate in (parent, *parent.branches)]


def assign_plan_steps(plan: Plan, accesses: list[TableAccess], catalog: Catalog) -> list[TableAccess]:
    """Append each scan or search of `plan` to the steps of its access, and return the accesses that are not views.

    A table that is not in the syntax tree, such as one that a function reads, gets a new access.
    """
    read_steps = [step for step in plan.steps if step.operation in (PlanOperation.SCAN, PlanOperation.SEARCH)]
    implicit_accesses = []
    # Steps that name columns are assigned first, because those distinguish between accesses of the same table.
    for step in sorted(read_steps, key=lambda step: not (step.key or step.filter)):
        raise_if_cancelled()
        if candidates := [access for access in accesses if _may_step_read_table(step, access)]:
            named_columns = extract_column_names(f"{step.key} {step.filter}", step)
            best_match = max(candidates, key=lambda access: _score_step_match(step, named_columns, access))
            best_match.steps.append(step)
        elif len(tables := catalog.find_tables_by_name(step.table)) == 1 and not tables[0].partitions:
            implicit_accesses.append(TableAccess(tables[0], step.alias, columns=None, steps=[step]))
    return [access for access in accesses + implicit_accesses if access.table.kind is not TableKind.VIEW]


def extract_column_names(condition: str, step: PlanStep) -> set[str]:
    """Return the lowercase names in `condition` that may be columns of the table that `step` reads."""
    return {
        name.strip('"`').lower()
        for qualifier, name in _VALUE_OR_NAME.findall(condition)
        if name and (not qualifier or qualifier.split(".")[-2].strip('"`') == step.alias)
    }


def list_index_search_filters(access: TableAccess, step: PlanStep) -> list[Filter]:
    """Return the filters of `access` that `step` uses as its index search key."""
    names = extract_column_names(step.key, step) if step.operation is PlanOperation.SEARCH else set()
    if step.index == "primary key" and not names & {column.name.lower() for column in access.table.columns}:
        # The plan uses an internal name for the key, such as rowid.
        names = {name.lower() for name in access.table.primary_key[: len(names)]}
    return [predicate for predicate in access.filters if predicate.key and predicate.key.column.lower() in names]


def _may_step_read_table(step: PlanStep, access: TableAccess) -> bool:
    # A planner appends a number to a repeated alias, and to the alias of each partition: orders_1.
    alias = (step.alias or step.table).strip("`").lower()
    names = {name.name.lower() for name in (access.table.name, *access.table.partitions)}
    if step.table and step.table.lower() not in names:
        return False
    return bool({alias, re.sub(r"_\d+$", "", alias)} & {access.alias.lower(), *names})


def _score_step_match(step: PlanStep, named_columns: set[str], access: TableAccess) -> tuple[bool, int, bool]:
    keys = [predicate.key for predicate in access.all_filters] + [join.key for join in access.join_predicates]
    shared_columns = named_columns & {key.column.lower() for key in keys if key}
    return step.alias.lower() == access.alias.lower() and not access.steps, len(shared_columns), not access.steps
