"""Commands for planned changes of hands, and for the scopes that they live in."""
