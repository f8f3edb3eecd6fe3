"""The check for the rules of the notes: it finds the valid rules of each table read, and quotes those violated."""

from collections.abc import Hashable, Iterable, Iterator
from functools import partial

from sqlglot import exp

from dbmcp.analysis.hints.checks.rules.equalities import list_equalities
from dbmcp.analysis.hints.checks.rules.filters import describe_omitted_filter, list_key_matched_reads
from dbmcp.analysis.hints.checks.rules.joins import JoinRule, iter_join_violations
from dbmcp.analysis.hints.checks.rules.sums import describe_sum_across
from dbmcp.analysis.hints.checks.rules.table_reads import TableRead, list_table_reads
from dbmcp.analysis.hints.column_usage import is_column_mentioned
from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.hints.notes import Note
from dbmcp.analysis.knowledge.lookup import load_knowledge
from dbmcp.analysis.knowledge.subjects import format_catalog_object
from dbmcp.analysis.knowledge.validation import RuleValidator, Validation, format_stale_note
from dbmcp.analysis.scopes import ColumnOrigin
from dbmcp.model.catalog import Column, Table, TableName
from dbmcp.model.knowledge import Rule, RuleKey, Section
from dbmcp.render.text import truncate_to_length
from dbmcp.worker import call_on_event_loop

MAX_QUOTED_RULE_LENGTH = 300


def check_rules(context: HintContext) -> list[Note]:
    """Return a note for each rule that the query violates, and then one for a stale rule of its tables."""
    return _RuleChecker(context).list_notes()


class _RuleChecker:
    def __init__(self, context: HintContext) -> None:
        self._context = context
        self._knowledge = load_knowledge(context.database, context.get_scopes().catalog)
        self._validator = RuleValidator(context.database, self._knowledge)
        self._stale_notes: list[Note] = []
        self._claimed_causes: set[tuple[TableName, str]] = set()

    def list_notes(self) -> list[Note]:
        if not any(section.table and section.rules for section in self._knowledge.sections):
            return []
        reads = list_table_reads(self._context)
        notes = [note for read in reads for note in self._iter_replacement_notes(read)]
        join_rules = {
            rule: JoinRule(self._quote_rule(section, rule), read.table, section.column, validation.columns)
            for read in reads
            for section, rule, validation in self._iter_valid_rules(read.table, RuleKey.JOINS)
            if section.column
        }
        equalities = list_equalities(self._context)
        if join_rules:
            notes += iter_join_violations(self._context, reads, equalities, list(join_rules.values()))
        for read in reads:
            notes += self._iter_filter_notes(read, list_key_matched_reads(read, reads, equalities))
        notes += [note for read in reads for note in self._iter_sum_notes(read)]
        return notes + self._stale_notes[:1]  # more would displace the notes of other checks

    def _iter_replacement_notes(self, read: TableRead) -> Iterator[Note]:
        if read.view:  # The replacement may be a view of the table that it replaces.
            return
        for section, rule, _ in self._iter_valid_rules(read.table, RuleKey.INSTEAD):
            source = read.levels[-1].source
            column = section.column
            if not column or is_column_mentioned(read.scopes, ColumnOrigin(source, read.table, column)):
                alias = f" {self._context.generate_sql(source.identifier)}" if source.node.alias and not column else ""
                yield Note(f"{self._quote_rule(section, rule)}. Use {rule.value}{alias} in its place")

    def _iter_filter_notes(self, read: TableRead, matched_reads: list[TableRead]) -> Iterator[Note]:
        for section, rule, validation in self._iter_valid_rules(read.table, RuleKey.FILTER):
            condition = validation.expression
            if condition and (fix := describe_omitted_filter(self._context, read, condition.tree, matched_reads)):
                columns = filter(
                    None, (read.table.get_column(node.name) for node in condition.tree.find_all(exp.Column))
                )
                yield Note(f"{self._quote_rule(section, rule)}, and {fix}", self._claim_causes(read.table, columns))

    def _iter_sum_notes(self, read: TableRead) -> Iterator[Note]:
        for section, rule, validation in self._iter_valid_rules(read.table, RuleKey.PER):
            for _, per in validation.columns:
                if section.column and (fix := describe_sum_across(self._context, read, section.column, per)):
                    yield Note(f"{self._quote_rule(section, rule)}, and {fix}", self._claim_causes(read.table, [per]))

    def _claim_causes(self, table: Table, columns: Iterable[Column]) -> tuple[Hashable, ...]:
        """Return causes that suppress other checks' notes on `columns`, but no earlier note of this check."""
        causes = {(table.name, column.name) for column in columns} - self._claimed_causes
        self._claimed_causes |= causes
        return tuple(causes)

    def _iter_valid_rules(self, table: Table, key: RuleKey) -> Iterator[tuple[Section, Rule, Validation]]:
        """Yield the valid rules of `table` and its columns, and record a note for each stale one."""
        for section, rule in self._knowledge.get_rules(table.name, key):
            validation = call_on_event_loop(partial(self._validator.validate_item, section, rule))
            if validation.stale_reason:
                self._stale_notes.append(Note(format_stale_note(rule, validation.stale_reason)))
            else:
                yield section, rule, validation

    def _quote_rule(self, section: Section, rule: Rule) -> str:
        assert section.table, "only rules of tables and columns are checked"
        subject = format_catalog_object(self._knowledge.catalog, section.table, section.column)
        return f"the notes on {subject} say `{rule.key}: {truncate_to_length(rule.value, MAX_QUOTED_RULE_LENGTH)}`"
