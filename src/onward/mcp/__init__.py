"""Onward as an MCP server. The MCP SDK takes most of a second to import, so nothing imports this until it is used."""
