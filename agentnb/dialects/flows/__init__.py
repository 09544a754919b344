"""Flows: tasks in plain language, done in order by an agent."""

from agentnb.dialects.flows.flow import Flow
from agentnb.dialects.flows.task import Task

__all__ = ["Flow", "Task"]
