"""Calls to other systems. Nothing here knows about workflows or the store."""
