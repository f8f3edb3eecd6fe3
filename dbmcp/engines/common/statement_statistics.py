"""The limits on reading a server's statement statistics for the joins that its clients use."""

MAX_JOIN_STATEMENTS = 200
MAX_JOIN_STATEMENT_CHARACTERS = 10_000
MIN_JOIN_CALL_COUNT = 3  # a query that ran less often may be a mistake, such as an agent's guess at a join
