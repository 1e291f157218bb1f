"""The benchmark of the AOE poster: thirteen datasets of the Algebraic Combinatorics Dataset repository (ACD)."""

from numlib.acd._load import TASKS, load_task, shortcut_accuracy
from numlib.acd._task import Task

__all__ = ["TASKS", "Task", "load_task", "shortcut_accuracy"]
