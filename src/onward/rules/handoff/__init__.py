"""The rules of planned handoffs: the PowerContext protocol, and workflows that change hands by it."""
