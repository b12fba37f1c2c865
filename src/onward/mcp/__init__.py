"""Onward as an MCP server: `tools` for a model, and a holder that keeps its lease (`process` or `handles`).

The MCP SDK takes most of a second to import, so nothing imports this until it is used.
"""
