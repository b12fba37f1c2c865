"""Everything that Onward can be asked, as one `table`, and the `call` through which every surface asks it."""
