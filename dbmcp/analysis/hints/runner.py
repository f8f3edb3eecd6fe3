"""Runs the selected checks of one statement, in rounds that share their probe queries."""

from collections.abc import Generator, Sequence

from dbmcp.analysis.hints.context import READ_FAILED, HintContext
from dbmcp.analysis.hints.notes import MAX_NOTES, Note, select_notes
from dbmcp.analysis.hints.probes import Probe, ProbeSource, Probing, read_probes
from dbmcp.analysis.hints.registry import Hint, log_hint_failure
from dbmcp.errors import CallTimeoutError, DbmcpError
from dbmcp.model.rows import Cell, Row


class CheckRunner:
    """The progress of the checks. If `run_checks` is cancelled, `list_notes` still has what was completed."""

    def __init__(self, context: HintContext, hints: Sequence[Hint]) -> None:
        self._context = context
        self._hints = hints
        self.notes_by_hint: dict[Hint, Sequence[Note | str]] = {}  # of the checks that have returned
        self._skip_reasons: dict[Hint, list[str]] = {hint: [] for hint in hints}
        self._probe_values: dict[Probe, Cell] = {}
        self._source_skip_reasons: dict[ProbeSource, list[str]] = {}

    def run_checks(self) -> None:
        """Run every check to its end. Call this on a worker thread."""
        tasks = {hint: self._run_check(hint) for hint in self._hints}
        replies: dict[Hint, Sequence[Cell] | None] = dict.fromkeys(tasks)
        while replies:
            requests = {hint: self._resume_check(hint, tasks[hint], reply) for hint, reply in replies.items()}
            self._read_new_probes([probe for probes in requests.values() for probe in probes or ()])
            failed_sources = {source for source, reasons in self._source_skip_reasons.items() if READ_FAILED in reasons}
            for probes in requests.values():  # One invalid aggregate must not fail the checks that shared its query.
                self._read_new_probes([probe for probe in probes or () if probe.source in failed_sources])
            replies = {hint: self._get_values(hint, probes) for hint, probes in requests.items() if probes is not None}

    def list_notes(self) -> list[str]:
        """Return at most MAX_NOTES notes, most serious first. If there is room, the last names incomplete checks."""
        notes = select_notes(note for hint in self._hints for note in self.notes_by_hint.get(hint, ()))
        reasons_by_subject = {
            hint.subject: reasons[0]
            for hint in self._hints
            if not self.notes_by_hint.get(hint)
            and (reasons := self._skip_reasons[hint] if hint in self.notes_by_hint else ["timed out"])
        }
        if reasons_by_subject and len(notes) < MAX_NOTES:
            reasons_text = "; ".join(dict.fromkeys(reasons_by_subject.values()))
            notes.append(f"not checked for {', '.join(reasons_by_subject)} ({reasons_text})")
        return notes

    def _run_check(self, hint: Hint) -> Probing[Sequence[Note | str]]:
        outcome = hint.check(self._context)
        return (yield from outcome) if isinstance(outcome, Generator) else outcome

    def _resume_check(
        self, hint: Hint, task: Probing[Sequence[Note | str]], reply: Sequence[Cell] | None
    ) -> Sequence[Probe] | None:
        """Return the next probes of `task`, or None if it has ended."""
        skip_reasons = self._context.skip_reasons = self._skip_reasons[hint]
        try:
            return task.send(reply)
        except StopIteration as stop:
            self.notes_by_hint[hint] = stop.value
            return None
        except CallTimeoutError:
            skip_reasons.insert(0, "timed out; call schema first")
        except DbmcpError:
            skip_reasons.insert(0, "the schema cannot be read")
        except Exception as error:
            log_hint_failure(hint.subject, error)
            skip_reasons.insert(0, "the statement could not be analyzed")
        self.notes_by_hint[hint] = ()
        return None

    def _read_new_probes(self, probes: Sequence[Probe]) -> None:
        new_probes = [probe for probe in probes if probe not in self._probe_values]
        self._probe_values |= read_probes(new_probes, self._read_row)

    def _read_row(self, sql: str, source: ProbeSource) -> Row | None:
        self._context.skip_reasons = self._source_skip_reasons.setdefault(source, [])
        rows = self._context.try_read_rows(sql, may_be_slow=source.is_large)
        return rows[0] if rows else None

    def _get_values(self, hint: Hint, probes: Sequence[Probe]) -> list[Cell] | None:
        """Return the values of `probes`, or None after recording why one is missing."""
        missing_probes = [probe for probe in probes if probe not in self._probe_values]
        for probe in missing_probes:
            self._skip_reasons[hint] += self._source_skip_reasons[probe.source]
        return None if missing_probes else [self._probe_values[probe] for probe in probes]
