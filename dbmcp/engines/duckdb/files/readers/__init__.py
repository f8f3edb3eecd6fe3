"""One reader for each format. Each turns a private copy of a file into private Parquet files."""
