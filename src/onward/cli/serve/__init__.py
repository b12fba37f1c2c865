"""Commands that run a server or the dashboard, and that manage the keys to them."""
