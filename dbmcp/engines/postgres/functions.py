"""Classifies the functions that a statement calls, using pg_proc."""

from dbmcp.dialect.name_matching import truncate_identifier
from dbmcp.engines.postgres.connection import Connection
from dbmcp.engines.postgres.dialect.guard_rules import GUARD_RULES
from dbmcp.engines.postgres.values import FIRST_USER_OID
from dbmcp.guard import FunctionTrust

_VOLATILE_BUILT_INS_SQL = f"SELECT proname FROM pg_catalog.pg_proc WHERE oid < {FIRST_USER_OID} AND provolatile = 'v'"
# The server lowercases only ASCII letters, so all non-ASCII names are returned and compared in Python.
_NON_BUILT_IN_FUNCTIONS_SQL = f"""
SELECT oid, proname FROM pg_catalog.pg_proc
WHERE oid >= {FIRST_USER_OID} AND (lower(proname::text) = ANY ($1::text[]) OR proname ~ '[^ -~]')
"""
_FUNCTION_PROPERTIES_SQL = """
SELECT p.proname, p.provolatile = 'v', l.lanpltrusted, EXISTS (
    SELECT FROM pg_catalog.pg_depend d
    WHERE d.classid = 'pg_catalog.pg_proc'::regclass AND d.objid = p.oid AND d.deptype = 'e')
FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_language l ON l.oid = p.prolang
WHERE p.oid = ANY ($1::oid[])
"""


class FunctionClassifier:
    """Looks up function trust levels, and caches the names of the volatile built-in functions."""

    def __init__(self) -> None:
        self._volatile_built_ins: dict[str, frozenset[str]] = {}  # by the server's version

    async def fetch_trust_levels(
        self, connection: Connection, function_names: frozenset[str]
    ) -> dict[str, FunctionTrust]:
        """Return the trust level of each of `function_names` that is volatile or user-defined.

        Functions that are not built in are looked up on every call, because one may overload a built-in at any time.
        """
        # The server truncates a long identifier before it resolves the function. Names from pg_proc are also truncated
        # here, because in another encoding the server truncates at a later character.
        truncated_names = {name: truncate_identifier(name) for name in function_names}
        requested_names = set(truncated_names.values())
        if (volatile_built_ins := self._volatile_built_ins.get(connection.server_version)) is None:
            volatile_built_ins = frozenset(
                name.lower() for (name,) in await connection.fetch_without_transaction(_VOLATILE_BUILT_INS_SQL)
            )
            self._volatile_built_ins[connection.server_version] = volatile_built_ins
        volatile_names = requested_names & volatile_built_ins
        user_defined_names = set()
        candidates = await connection.fetch_without_transaction(
            _NON_BUILT_IN_FUNCTIONS_SQL, [name for name in requested_names if name.isascii()]
        )
        if function_oids := [oid for oid, name in candidates if truncate_identifier(name.lower()) in requested_names]:
            overloads = await connection.fetch_without_transaction(_FUNCTION_PROPERTIES_SQL, function_oids)
            stable_in_extension = {
                name
                for name, is_volatile, _, is_in_extension in overloads
                if (is_volatile, is_in_extension) == ("f", "t")
            }
            for name, is_volatile, is_trusted_language, is_in_extension in overloads:
                # postgis_topology adds a PL/pgSQL ST_SRID(topogeometry) that is volatile only by default.
                has_side_effect = is_trusted_language == "f" or (
                    is_in_extension == "t" and name not in stable_in_extension
                )
                if is_volatile == "t" and has_side_effect:
                    volatile_names.add(truncate_identifier(name.lower()))
                if is_in_extension == "f":
                    user_defined_names.add(truncate_identifier(name.lower()))
        # The guard allows a VOLATILE name in safe_volatile_functions, so a user-defined overload must be USER_DEFINED.
        volatile_names -= {name for name in user_defined_names if name in GUARD_RULES.safe_volatile_functions}
        trust_levels = dict.fromkeys(user_defined_names, FunctionTrust.USER_DEFINED) | dict.fromkeys(
            volatile_names, FunctionTrust.VOLATILE
        )
        return {
            name: trust_levels[truncated_names[name]]
            for name in function_names
            if truncated_names[name] in trust_levels
        }
