"""Runs the rules against the store: writes in batches, reads beside them, deadlines on time."""
