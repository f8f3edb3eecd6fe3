"""Builds the SQL that converts numbers stored as text. It validates each value first, so the cast never fails."""

import re

from dbmcp.model.identifiers import IdentifierRules
from dbmcp.model.semantics import NumberFormat

MAX_INTEGER_DIGITS = 18
# R and spreadsheets write an occasional `1e3` or `1E+05` among plain numbers. `12E3` is more often a code.
_OCCASIONAL_EXPONENT = "([0-9]{1,9}([.][0-9]{0,30})?|[.][0-9]{1,30})(e[-+]?|E[-+])0*[0-9]"


def build_number_pattern(number_format: NumberFormat) -> str:
    """Return a regular expression for one number, in the syntax that Python and all the engines share."""
    integer = f"[0-9]{{1,{MAX_INTEGER_DIGITS}}}"
    if number_format.group_separator:
        integer = f"({integer}|[1-9][0-9]{{0,2}}({_escape(number_format.group_separator)}[0-9]{{3}}){{1,5}})"
    point = _escape(number_format.decimal_separator)
    digits = f"({integer}({point}[0-9]{{0,30}})?|{point}[0-9]{{1,30}})"
    if number_format.has_exponent:
        digits += "([eE][-+]?[0-9]{1,2})?"
    elif number_format == NumberFormat():
        digits = f"({digits}|{_OCCASIONAL_EXPONENT})"
    if number_format.suffix:
        digits += f"( *{_escape(number_format.suffix)})?"
    prefix = f"({_escape(number_format.prefix)} *)?" if number_format.prefix else ""
    alternatives = [f"(([-+] *)?{prefix}|{prefix}[-+] *){digits}" if prefix else f"([-+] *)?{digits}"]
    if number_format.has_parentheses:
        alternatives.append(f"([(] *{prefix}|{prefix}[(] *){digits} *[)]")
    return f" *({'|'.join(alternatives)}) *"


def _escape(text: str) -> str:
    # Brackets, because the engines treat a backslash in a literal differently.
    return re.sub("[.$]", r"[\g<0>]", text)


class NumberConverter:
    """Builds the conversion in standard SQL. Each engine overrides what differs."""

    def build_conversion_sql(self, sql: str, number_format: NumberFormat, rules: IdentifierRules) -> str:
        """Return an expression for the number in the text `sql`, which is NULL unless it has `number_format`."""
        text_sql = self.build_text_sql(sql)
        condition_sql = self.build_validation_sql(text_sql, number_format, rules)
        literal_sql = self.build_normalization_sql(text_sql, number_format, rules)
        return f"CASE WHEN {condition_sql} THEN {self.build_cast_sql(literal_sql, number_format.has_exponent)} END"

    def build_text_sql(self, sql: str) -> str:
        """Return `sql` as a string that compares case-sensitively."""
        return f"CAST({sql} AS varchar)"

    def build_validation_sql(self, text_sql: str, number_format: NumberFormat, rules: IdentifierRules) -> str:
        """Return a condition that is true if `text_sql` has `number_format`."""
        # The terminator is needed because `$` also matches before a final line break.
        pattern_sql = rules.quote_literal(f"^{build_number_pattern(number_format)};$")
        return self.build_regex_match_sql(f"concat({text_sql}, ';')", pattern_sql)

    def build_regex_match_sql(self, text_sql: str, pattern_sql: str) -> str:
        """Return a condition that is true if the regular expression `pattern_sql` matches `text_sql`."""
        return f"regexp_like({text_sql}, {pattern_sql})"

    def build_normalization_sql(self, text_sql: str, number_format: NumberFormat, rules: IdentifierRules) -> str:
        """Return an expression that rewrites a valid value as a numeric literal: `(1.200,50 €)` as `-1200.50`."""
        replacements = dict.fromkeys((number_format.prefix, number_format.suffix, number_format.group_separator), "")
        replacements |= {" ": "", number_format.decimal_separator: "."}
        if number_format.has_parentheses:
            replacements |= {"(": "-", ")": ""}
        for old, new in replacements.items():
            if old and old != new:
                text_sql = f"replace({text_sql}, {rules.quote_literal(old)}, '{new}')"
        return text_sql

    def build_cast_sql(self, literal_sql: str, has_exponent: bool) -> str:
        """Return `literal_sql` cast to a decimal type or, if `has_exponent`, to a type with the range of a double."""
        return f"CAST({literal_sql} AS {'double' if has_exponent else 'decimal(38, 18)'})"
