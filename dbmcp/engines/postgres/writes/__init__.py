"""Write transactions and their row counts. The entry point is in transaction.py."""
