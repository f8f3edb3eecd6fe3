"""The notes that checks return, and the choice of those that a reply shows."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

MAX_NOTES = 3
EMPTY_RESULT_CAUSE = "empty result"  # for every note that explains why there are no rows


class Note(NamedTuple):
    """A note with its causes. A check may return plain text instead, if no other check can report the same cause."""

    text: str
    # Such as EMPTY_RESULT_CAUSE, `id(node)` of a predicate, or the FromItem of a join.
    causes: tuple[Hashable, ...] = ()


class RepeatingSource(NamedTuple):
    """The cause of a note on a FROM item that has several rows where one is expected."""

    source: Hashable


def select_notes(notes: Iterable[Note | str]) -> list[str]:
    """Return the first MAX_NOTES texts, each on one line, without those that share a cause with an earlier one."""
    texts = []
    reported_causes: set[Hashable] = set()
    for note in notes:
        text, causes = Note(note) if isinstance(note, str) else note
        if reported_causes.isdisjoint((text, *causes)):
            texts.append(" ".join(text.splitlines()))
            reported_causes.update((text, *causes))
    return texts[:MAX_NOTES]
