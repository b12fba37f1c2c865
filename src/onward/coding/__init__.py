"""For coding agents: saving and restoring uncommitted work, the hooks that do it, and their installation."""
