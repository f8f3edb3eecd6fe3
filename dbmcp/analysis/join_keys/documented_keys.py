"""Converts the `joins` rules of the notes to join keys."""

from collections.abc import Iterator, Sequence
from weakref import WeakKeyDictionary

from dbmcp.analysis.knowledge.index import Knowledge
from dbmcp.analysis.knowledge.lookup import load_knowledge
from dbmcp.analysis.knowledge.subjects import find_catalog_object
from dbmcp.database import Database
from dbmcp.model.catalog import Catalog
from dbmcp.model.join_keys import JoinKey
from dbmcp.model.knowledge import RuleKey

_keys: WeakKeyDictionary[Knowledge, Sequence[JoinKey]] = WeakKeyDictionary()


def load_documented_keys(database: Database, catalog: Catalog) -> Sequence[JoinKey]:
    """Return a key for each target of a `joins` rule that exists in `catalog`. It may read the notes files."""
    knowledge = load_knowledge(database, catalog)
    if knowledge not in _keys:
        _keys[knowledge] = list(dict.fromkeys(_iter_keys(knowledge)))
    return _keys[knowledge]


def _iter_keys(knowledge: Knowledge) -> Iterator[JoinKey]:
    for section in knowledge.sections:
        table, column = section.table, section.column
        for name in (name for rule in section.get_rules(RuleKey.JOINS) for name in rule.value.split(",")):
            target, target_column = find_catalog_object(knowledge.catalog, name.strip()) or (None, None)
            # A pseudonym equals only another pseudonym.
            if table and column and target and target_column and column.is_masked == target_column.is_masked:
                yield JoinKey(
                    table.name,
                    (column.name,),
                    target.name,
                    (target_column.name,),
                    is_confirmed=True,
                    is_documented=True,
                )
