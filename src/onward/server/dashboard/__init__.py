"""The dashboard at /ui, drawn on the server from the operations table."""
