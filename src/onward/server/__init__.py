"""The surfaces that a server offers. Each parses, calls the operations, and renders."""
