"""Commands that queue work, look at it and repair it."""
