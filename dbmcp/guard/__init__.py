"""SQL validation: checks SQL text against a policy, and returns statements or raises PolicyError. It does no I/O."""

from dbmcp.guard.parser import ParsedSql, parse_sql
from dbmcp.guard.policy import FunctionTrust, Policy
from dbmcp.guard.statement import ParameterValue, Statement, StatementEffect
from dbmcp.guard.validation import validate_statements

__all__ = [
    "FunctionTrust",
    "ParameterValue",
    "ParsedSql",
    "Policy",
    "Statement",
    "StatementEffect",
    "parse_sql",
    "validate_statements",
]
