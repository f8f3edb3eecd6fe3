"""A private DuckDB database that holds the inputs of one `combine` call."""
