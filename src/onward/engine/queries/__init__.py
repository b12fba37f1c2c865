"""The lists and counts, as SQL. They read beside the committer, and take no lock."""
