"""The operations of planned handoffs: the PowerContext protocol, and `offers`, by which a workflow changes hands."""
