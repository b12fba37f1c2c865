"""Onward keeps an AI agent's work alive when the agent does not last."""
