"""The rules. They do no I/O and read no clock: time, ids and secrets come through the `Ledger`."""
