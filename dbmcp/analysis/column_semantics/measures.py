"""Classifies measures by name: whether a number is a quantity, and whether it counts again for each joined row."""

from dbmcp.analysis.column_semantics.time_columns import is_likely_event_time
from dbmcp.identifier_tokens import ends_with_word, has_word, split_identifier
from dbmcp.model.catalog import Table

_UNIT_PRICE_WORDS = ("unit price", "list price", "单价")
# Measures that count again for each sale or use of an item.
_PER_UNIT_WORDS = (*_UNIT_PRICE_WORDS, "price", "cost", "weight", "credits", "points", "seats", "capacity")
_SIZE_WORDS = ("length", "duration", "seconds", "milliseconds", "minutes", "bytes", "size", "file size")
# The price of an entire order must not count again for each of its items.
_DOCUMENT_WORDS = ("order", "invoice", "shipment", "delivery", "deliveries", "booking", "payment")
_ORDER_TOTAL_WORDS = ("total", "subtotal", "total price", "freight", "ship", "shipping")
_LOOKUP_TABLE_WORDS = ("method", "option", "plan", "rate", "type")  # as in payment_methods, which holds no payments
# Measures that count once for their row, regardless of how many rows reference it.
_TOTAL_WORDS = (
    *("amount", "balance", "budget", "count", "headcount", "income", "limit", "paid", "population", "profit"),
    *("quantity", "qty", "quota", "revenue", "salary", "sales", "spend", "spent", "stock", "sum", "target", "tax"),
)
# People, organizations, locations and events own or contain the rows that reference them, so their measures count once.
_PARENT_ENTITY_WORDS = (
    *("account", "client", "customer", "employee", "guest", "member", "patient", "people", "person", "staff"),
    *("student", "user", "author", "branch", "branches", "company", "companies", "department", "project", "school"),
    *("shop", "store", "supplier", "team", "city", "cities", "country", "countries", "district", "region", "state"),
    *("campaign", "cart", "loan", "post", "purchase", "sale", "session", "transaction", "trip", "visit"),
)
_OTHER_MEASURE_WORDS = ("total", "value", "fee", "rate", "score", "distance", "volume", "views", "cents", "amt", "金额")
_POSITIVE_WORDS = (
    "height",
    "weight",
    "width",
    "bmi",
    "blood pressure",
    "heart rate",
    "salary",
    "runtime",
    "birth year",
)
_UNIT_WORDS = ("cm", "mm", "m", "in", "inches", "kg", "g", "lb", "lbs", "usd", "eur", "minutes")
_MONEY_WORDS = (
    *("amount", "amt", "total", "subtotal", "price", "cost", "fee", "tax", "revenue", "sales", "profit", "income"),
    *("balance", "budget", "salary", "paid", "spend", "spent", "value", "cents", "gross", "net", "charge", "refund"),
    *("discount", "debit", "credit", "payout", "mrr", "betrag", "montant", "importe", "金额"),
    *("donation", "wage", "bonus", "commission", "rent", "fare", "premium", "deposit", "expense", "payment", "cash"),
)
_CALENDAR_AND_POSITION_WORDS = (
    *("year", "quarter", "month", "week", "day", "hour", "minute", "rank", "position", "index", "sequence"),
    *("latitude", "longitude", "lat", "lon", "lng"),
)


def has_measure_name(column_name: str) -> bool:
    """Return whether `column_name` ends in a word for a quantity, such as `amount` or `duration`."""
    return ends_with_word(column_name, *_PER_UNIT_WORDS, *_SIZE_WORDS, *_TOTAL_WORDS, *_OTHER_MEASURE_WORDS)


def has_money_name(column_name: str) -> bool:
    """Return whether `column_name` suggests money, as `amount_due` does and `total_weight` does not."""
    if ends_with_word(column_name, *_MONEY_WORDS):
        return True
    is_other_quantity = has_measure_name(column_name) or ends_with_word(column_name, "id", "item", "unit", "day")
    return has_word(column_name, *_MONEY_WORDS) and not is_other_quantity


def is_exchange_rate(column_name: str) -> bool:
    """Return whether `column_name` suggests a factor that converts an amount to another currency."""
    is_rate = has_word(column_name, "rate") and not has_word(column_name, "tax", "vat", "discount", "hourly")
    return is_rate or has_word(column_name, "fx", "exchange", "conversion")


def is_document_or_account(table: Table) -> bool:
    """Return whether `table` holds orders, invoices or accounts, whose currency applies to the rows within them."""
    return ends_with_word(table.name.name, *_DOCUMENT_WORDS, "account", "wallet", "transaction")


def has_non_measure_name(column_name: str) -> bool:
    """Return whether `column_name` ends in a calendar field or a position. A plural such as `days` is a duration."""
    words = split_identifier(column_name)
    return bool(words) and words[-1] in _CALENDAR_AND_POSITION_WORDS and "per" not in words


def is_positive_measure(column_name: str) -> bool:
    """Return whether `column_name` suggests a quantity that cannot be 0, such as `height_cm` or `birth_year`."""
    words = split_identifier(column_name)
    if any(word in ("change", "diff", "delta", "gain", "loss", "per") for word in words):
        return False
    # Only a unit may follow, so `weight_class` does not match.
    return ends_with_word(" ".join(word for word in words if word not in _UNIT_WORDS), *_POSITIVE_WORDS)


def has_percentage_name(column_name: str) -> bool:
    """Return whether `column_name` suggests a percentage."""
    return "%" in column_name or has_word(column_name, "percent", "percentage", "pct")


def is_per_unit_measure(column_name: str) -> bool:
    """Return whether `column_name` suggests a value for each unit, such as a price, rate or fee."""
    return has_word(column_name, *_PER_UNIT_WORDS) or ends_with_word(column_name, "rate", "fee")


def has_meaningful_grand_total(column_name: str) -> bool:
    """Return False for a size, unit price or rate, whose sums for each group are not expected to add up to a total."""
    return not has_word(column_name, *_SIZE_WORDS, *_UNIT_PRICE_WORDS) and not ends_with_word(column_name, "rate")


def is_document_total(table_name: str, column_name: str) -> bool:
    """Return whether the names suggest the total of a business document, such as an order or an invoice."""
    if has_word(column_name, *_DOCUMENT_WORDS, *_ORDER_TOTAL_WORDS) or "订单" in table_name + column_name:
        return True
    return has_word(table_name, *_DOCUMENT_WORDS) and not ends_with_word(table_name, *_LOOKUP_TABLE_WORDS)


def is_event_table(table: Table) -> bool:
    """Return whether `table` has a time column. The cost or duration of an event, such as a session, counts once."""
    return any(map(is_likely_event_time, table.columns))


def is_dimension_attribute(table: Table, column_name: str) -> bool:
    """Return whether the column counts again for each referencing row, like a plane's seats for each flight."""
    if is_event_table(table):
        return False
    if has_word(column_name, *_SIZE_WORDS):
        return True
    return not has_word(column_name, *_TOTAL_WORDS) and not ends_with_word(table.name.name, *_PARENT_ENTITY_WORDS)
