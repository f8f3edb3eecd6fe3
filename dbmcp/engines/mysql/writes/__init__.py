"""Write transactions, and the count of every row that they change.

`max_affected_rows` applies to all changed rows, but the server's affected-row count omits those changed by triggers,
routines and foreign key actions. A rollback also does not undo DDL, a change to a non-transactional table, or the
advance of an AUTO_INCREMENT counter. This package counts the omitted rows, and detects irreversible changes first.

`transaction` is the entry point: it begins, commits and rolls back. It passes each statement to `change_counter`,
which calls the other modules in this order:

1. Analysis. `effects` lists the tables that the statement may write through views, triggers and routines. It uses
   `syntax`, a tokenizer for the routine bodies that sqlglot cannot parse. `foreign_keys` reads the referential actions.
2. Checks before execution. `invisible_objects` and `rollback_support` refuse a statement whose changes could be neither
   rolled back nor bounded. `inserted_values` refuses a dry run that would move an AUTO_INCREMENT counter far ahead.
3. Snapshot. `cascades` locks and checksums the rows that a foreign key action could reach, `inserted_values` counts the
   rows that a REPLACE will overwrite, and `status_counters` reads the session's handler counters.
4. Execution and count. The statement runs. The difference in `status_counters` gives the rows that triggers and
   routines changed, and the changed checksums in `cascades` give the cascaded rows. `invisible_objects` estimates
   cascades into tables that the account cannot see.

If the counters show changes that step 1 did not predict, the statement is rolled back to a savepoint, and steps 3 and 4
are repeated with the child tables of all foreign key actions in the snapshot.

`reads` runs the queries of a dry run's preview, between the statements.
"""
