"""Everything that Onward can be asked, as one table, and the dispatcher that every surface calls."""
