"""Detects the column that holds the currency of a row's amounts."""

from collections.abc import Collection

from dbmcp.analysis.column_semantics.measures import has_measure_name, has_money_name
from dbmcp.identifier_tokens import ends_with_word, has_word, split_identifier
from dbmcp.model.catalog import Column
from dbmcp.model.rows import TypeCategory

_MAJOR_CODES = frozenset("USD EUR GBP JPY CNY INR CAD AUD CHF BRL".split())
# ISO 4217, with a few withdrawn codes and RMB.
CURRENCY_CODES = _MAJOR_CODES | frozenset(
    """AED AFN ALL AMD ANG AOA ARS AWG AZN BAM BBD BDT BGN BHD BIF BMD BND BOB BSD BTN BWP BYN BZD CDF CLP COP CRC CUP
    CVE CZK DJF DKK DOP DZD EGP ERN ETB FJD FKP GEL GHS GIP GMD GNF GTQ GYD HKD HNL HRK HTG HUF IDR ILS IQD IRR ISK JMD
    JOD KES KGS KHR KMF KPW KRW KWD KYD KZT LAK LBP LKR LRD LSL LYD MAD MDL MGA MKD MMK MNT MOP MRU MUR MVR MWK MXN MYR
    MZN NAD NGN NIO NOK NPR NZD OMR PAB PEN PGK PHP PKR PLN PYG QAR RMB RON RSD RUB RWF SAR SBD SCR SDG SEK SGD SHP SLE
    SOS SRD SSP STN SYP SZL THB TJS TMT TND TOP TRY TTD TWD TZS UAH UGX UYU UZS VES VND VUV WST XAF XCD XOF XPF YER ZAR
    ZMW ZWG""".split()
)
_CODE_LENGTH = 3
# An amount in one currency for all rows, or a number that is no amount.
_CONVERTED_WORDS = ("base", "converted", "normalized", "reporting", "home", "functional")
_RATIO_WORDS = ("pct", "percent", "percentage", "ratio", "rate", "rating", "share")
_MIN_CODE_FRACTION = 0.8  # the others may be cryptocurrencies or withdrawn codes
_CURRENCY_NAMES = tuple(
    f"{word} {suffix}".strip()
    for word in ("currency", "ccy", "waehrung", "währung", "moneda", "moeda", "devise", "valuta", "币种", "货币")
    for suffix in ("", "code", "id", "iso", "iso code", "key")
)


def is_currency_column(column: Column, values: Collection[str]) -> bool:
    """Return whether the distinct `values` are currency codes or, if they are inconclusive, the name says so."""
    codes = {value.strip().upper() for value in values}
    if not codes.isdisjoint(_MAJOR_CODES) and len(codes & CURRENCY_CODES) >= _MIN_CODE_FRACTION * len(codes):
        return True
    is_key = column.category is TypeCategory.INTEGER and ends_with_word(column.name, "id", "key", "code", "currencyid")
    if not (is_key or column.category is TypeCategory.TEXT):
        return False
    # `amount_in_local_currency` holds amounts.
    has_amounts = not is_key and any(code[:1].isdigit() for code in codes)
    return ends_with_word(column.name, *_CURRENCY_NAMES) and not has_amounts


def may_be_currency_column(column: Column) -> bool:
    """Return whether the name or the type of `column` justifies reading its values for `is_currency_column`."""
    return column.max_length == _CODE_LENGTH or ends_with_word(column.name, *_CURRENCY_NAMES, "cur", "curr")


def is_amount_column(column: Column) -> bool:
    """Return whether `column` seems to hold money in the currency of its row, unlike `quantity` or `amount_usd`."""
    has_currency_code = not _MAJOR_CODES.isdisjoint(map(str.upper, split_identifier(column.name)))
    is_converted = has_word(column.name, *_CONVERTED_WORDS) and not has_word(column.name, "price", "salary", "fee")
    if has_currency_code or is_converted or ends_with_word(column.name, *_RATIO_WORDS):
        return False
    return has_money_name(column.name) or (
        column.category is TypeCategory.DECIMAL and not has_measure_name(column.name)
    )
