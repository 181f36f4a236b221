"""Calls the script of a job. Nothing else in the package reaches `workflow_scripts`."""

import inspect
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import ModuleType

from pubdef.plan.job import Job
from pubdef_core.data.task import Task


def module_name(script: str) -> str:
    return f"workflow_scripts.{script}"


def script_module(script: str) -> ModuleType:
    return import_module(module_name(script))


def call_script(job: Job, output: Path) -> None:
    """Run a job's script in this process, with those of the job's arguments that its function names."""
    function: Callable[..., None] = getattr(script_module(job.script), job.script)
    wanted = inspect.signature(function).parameters
    arguments = {name: value for name, value in job.arguments.items() if name in wanted}
    if "task" in arguments:
        arguments["task"] = Task.model_validate_json((arguments["task"] / "task.json").read_bytes())
    function(output, **arguments)
