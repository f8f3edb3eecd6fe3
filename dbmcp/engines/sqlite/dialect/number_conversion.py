"""Converts numbers stored as text in SQLite."""

from dbmcp.dialect.number_conversion import MAX_INTEGER_DIGITS, NumberConverter
from dbmcp.model.identifiers import IdentifierRules
from dbmcp.model.semantics import NumberFormat

_MAX_EXPONENT = 100


class SQLiteNumberConverter(NumberConverter):
    """Validates without regular expressions, which SQLite lacks. A cast alone reads `12abc` as 12 and `N/A` as 0."""

    def build_text_sql(self, sql: str) -> str:
        return f"CAST({sql} AS text)"

    def build_validation_sql(self, text_sql: str, number_format: NumberFormat, rules: IdentifierRules) -> str:
        quote = rules.quote_literal
        prefix, suffix = number_format.prefix, number_format.suffix
        point, separator = number_format.decimal_separator, number_format.group_separator
        literal_sql = self.build_normalization_sql(text_sql, number_format, rules)
        number_sql = self.build_cast_sql(literal_sql, number_format.has_exponent)
        digits_sql = f"rtrim(ltrim({text_sql}, {quote(f' +-({prefix}')}), {quote(f' ){suffix}')})"
        is_plain = number_format == NumberFormat()
        characters = f"0-9{point}{separator}{'eE+-' if number_format.has_exponent or is_plain else ''}"
        conditions = [
            # The comparison applies numeric affinity to the text, which converts only a well-formed literal.
            f"{number_sql} = {literal_sql}",
            f"{digits_sql} NOT GLOB {quote(f'*[^{characters}]*')}",
        ]
        max_exponent = _MAX_EXPONENT if number_format.has_exponent else MAX_INTEGER_DIGITS
        conditions.append(f"abs(CAST({literal_sql} AS real)) < 1e{max_exponent}")
        if is_plain:  # An exponent has one significant digit, and a sign if it follows `E`.
            conditions += [f"{text_sql} NOT GLOB '*[eE]*[1-9][0-9]*'", f"{text_sql} NOT GLOB '*E[0-9]*'"]
        if prefix or suffix or number_format.has_parentheses:
            template_sql = f"replace(replace({text_sql}, {digits_sql}, '#'), ' ', '')"
            conditions.append(f"{template_sql} IN ({', '.join(map(quote, _list_templates(number_format)))})")
        if separator:
            grouped_sql = f"replace(ltrim(printf('%,d', {number_sql}), '-'), ',', {quote(separator)})"
            is_grouped_sql = f"{digits_sql} || '{point}' GLOB {grouped_sql} || '{point}*'"
            conditions.append(f"(instr({digits_sql}, {quote(separator)}) = 0 OR {is_grouped_sql})")
            conditions.append(f"{digits_sql} NOT GLOB {quote(f'*{point}*{separator}*')}")
        return " AND ".join(conditions)

    def build_cast_sql(self, literal_sql: str, has_exponent: bool) -> str:
        return f"CAST({literal_sql} AS numeric)"


def _list_templates(number_format: NumberFormat) -> list[str]:
    """Return each valid arrangement of the sign, the prefix and the suffix, with `#` for the digits."""
    signs = [("", ""), ("-", ""), ("+", "")]
    if number_format.has_parentheses:
        signs.append(("(", ")"))
    templates = {
        f"{start}#{suffix}{closing}"
        for sign, closing in signs
        for start in (sign, sign + number_format.prefix, number_format.prefix + sign)
        for suffix in ("", number_format.suffix)
    }
    return sorted(templates)
