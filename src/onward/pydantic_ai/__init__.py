"""Pydantic AI on Onward. Needs the `pydantic-ai` extra."""

from onward.pydantic_ai.capability import SAFE_TO_REPEAT, OnwardDurability

__all__ = ["SAFE_TO_REPEAT", "OnwardDurability"]
