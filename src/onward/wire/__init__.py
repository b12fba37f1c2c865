"""What travels between clients and the service: request and reply types, and error codes."""
