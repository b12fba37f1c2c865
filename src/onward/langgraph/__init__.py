"""LangGraph on Onward. Needs the `langgraph` extra."""

from onward.langgraph.runs import Run
from onward.langgraph.saver import OnwardSaver

__all__ = ["OnwardSaver", "Run"]
