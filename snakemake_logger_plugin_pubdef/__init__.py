"""`--logger pubdef`: a line for each finished job, and errors. Snakemake's log file still gets everything."""

import logging
import math
import time
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent

from pubdef_core.errors import no_room
from pubdef_core.progress import say, status_line

if TYPE_CHECKING:
    from pubdef.run.narration import Outlook

TAIL_LINES = 12
QUIET_SECONDS = 30
REPLACED = "were not present when the DAG was created"
"""Marks Snakemake's warning about the provisional report, which the final one is meant to replace."""


def _minutes(seconds: float) -> str:
    return f"{math.ceil(seconds / 60)} min"


def _output_of(fields: dict[str, Any]) -> str:
    """Name a job by its first output, or by its rule if it has none."""
    return next(iter(fields["output"]), fields["rule_name"])


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


class Started(NamedTuple):
    passes: float
    time: float


class Clock:
    """Guesses the time left of a default run, from how fast its finished jobs made their gradient passes."""

    def __init__(self, outlook: "Outlook") -> None:
        self.outlook = outlook
        self.began = time.monotonic()
        self.running: dict[int, Started] = {}
        self.passes = 0.0
        """The passes of the finished jobs."""
        self.seconds = 0.0
        """The time that those jobs took, added up."""
        self.passes_since = 0.0
        """The passes that have been made since the outlook's last update."""
        self.updates = outlook.updates

    def start(self, job: int, passes: float) -> None:
        from pubdef.plan.estimate import JOB_PASSES  # Every Snakemake run imports this plugin.

        if self.updates != self.outlook.updates:
            self.updates = self.outlook.updates
            self.passes_since = 0.0
        self.running[job] = Started(passes + JOB_PASSES, time.monotonic())

    def finish(self, job: int) -> None:
        if job in self.running:
            passes, start = self.running.pop(job)
            self.passes += passes
            self.passes_since += passes
            self.seconds += time.monotonic() - start

    def _seconds_for(self, passes: float) -> float:
        """Estimate the time until so many passes, counted from the outlook's last update, are made."""
        now = time.monotonic()
        if self.updates == self.outlook.updates:
            passes -= self.passes_since
        spent = sum(now - job.time for job in list(self.running.values()))
        job_seconds = passes * self.seconds / self.passes - spent
        # Jobs run side by side, so the clock advances less than their times add up to.
        return max(0, job_seconds * (now - self.began) / (self.seconds + spent))

    def left(self) -> str:
        """Word the time left, once a tenth or a first rung is done. The first jobs are mostly downloads."""
        outlook = self.outlook
        has_a_rate = self.passes > outlook.passes / 10 or (self.passes and outlook.worst)
        if time.monotonic() - self.began < QUIET_SECONDS or not has_a_rate:
            return ""
        seconds = self._seconds_for(outlook.passes)
        if outlook.rung_passes is None:
            return f"about {_minutes(seconds)} left" if seconds else ""
        soon = max(1, self._seconds_for(outlook.rung_passes))
        return f"next verdict in {_minutes(soon)}, up to {_minutes(max(soon, seconds))} left"


class LogHandler(LogHandlerBase):
    writes_to_stream = True
    writes_to_file = False
    has_filter = False
    has_formatter = False
    needs_rulegraph = False

    def __post_init__(self) -> None:
        from pubdef.run.narration import OUTLOOK

        logging.raiseExceptions = False  # Or a full disk brings a trace for every line of the log file.
        self.brief = False
        """Whether this is a real run that shows a line for each job."""
        self.table_only = False
        """Whether this is a dry run that shows just its table of jobs."""
        self.failed = False
        self.preamble: list[str] | None = []
        """What Snakemake says before a run. If none follows, as under --unlock, it is what was asked for."""
        self.total = 0
        self.clock = Clock(OUTLOOK)
        self.is_default_run = False
        self.status = ExitStack()
        self.outputs: dict[int, str] = {}
        self.done: set[int] = set()

    def emit(self, record: logging.LogRecord) -> None:
        fields = vars(record)
        event = fields.get("event")
        if event == LogEvent.WORKFLOW_STARTED:
            asked = self.common_settings
            is_usual = not (asked.printshellcmds or asked.verbose or asked.quiet)
            self.brief = is_usual and not asked.dryrun
            self.table_only = is_usual and asked.dryrun
            self.preamble = None
        if self.preamble is not None and record.levelno == logging.INFO:
            self.preamble.append(self.format(record))
        elif self.brief:
            self._print(self._briefly(record))
        elif self.table_only and event in (LogEvent.JOB_INFO, LogEvent.SHELLCMD):
            return
        elif self.table_only and event == LogEvent.RUN_INFO:
            if not self.total:  # Snakemake gives the table twice.
                self._print(self.format(record))
            self.total = fields["stats"]["total"]
        elif event == LogEvent.JOB_INFO:
            self._print(f"\n{self.format(record)}")
        else:
            self._print(self.format(record))

    def _print(self, text: str | None) -> None:
        if not text or text == "None":
            return
        if self.common_settings.stdout:
            print(text, flush=True)
        else:
            say(text)

    def _time_left(self) -> str:
        if not self.is_default_run:  # The outlook counts the passes of the default target only.
            return ""
        return self.clock.left()

    def _status(self) -> str:
        outlook = self.clock.outlook
        worst = outlook.worst and f"worst so far: {outlook.worst}"
        doing = " and ".join(outlook.doing(self.outputs.get(job, "")) for job in list(self.clock.running))
        return " | ".join(filter(None, [worst, self._time_left(), doing or "planning the next jobs"]))

    def _briefly(self, record: logging.LogRecord) -> str | None:
        """Take note of a record, and return the line to show for it, if any."""
        from pubdef.run.lifeline import INTERRUPTED

        fields = vars(record)
        match fields.get("event"):
            case LogEvent.RUN_INFO:
                if not self.total:
                    self.status.enter_context(status_line(self._status))
                self.total = fields["stats"]["total"]
                self.is_default_run = "all" in fields["stats"]
            case LogEvent.PROGRESS:
                self.total = fields["total"]  # A search adds jobs as it goes.
            case LogEvent.JOB_INFO:
                return self._started(fields)
            case LogEvent.JOB_FINISHED:
                return self._finished(fields["job_id"])
            case _ if INTERRUPTED.is_set():  # The jobs that fail now were told to stop.
                self.failed = True
            case LogEvent.JOB_ERROR:
                self.failed = True
                return self._failure(fields)
            case _ if record.levelno >= logging.ERROR:
                return self._error(record)
            case _ if record.levelno == logging.WARNING and REPLACED not in record.getMessage():
                return self.format(record)
        return None

    def _started(self, fields: dict[str, Any]) -> str | None:
        job = fields["jobid"]
        self.clock.start(job, dict(fields["resources"]).get("passes", 0))
        is_retry = job in self.outputs
        self.outputs[job] = _output_of(fields)
        if is_retry:
            return f"Trying {self.outputs[job]} again."
        return None

    def _finished(self, job: int) -> str:
        self.done.add(job)
        self.clock.finish(job)
        output = self.outputs.get(job, "")
        count = f"{len(self.done)}/{self.total}"
        left = self._time_left()
        # After a checkpoint, the graph has yet to follow its decision, and so has the time left.
        if left and Path(output).parent.name != "search":
            count += f", {left}"
        return f"[{count}] {output}"

    def _error(self, record: logging.LogRecord) -> str | None:
        full_disk = no_room(record.getMessage(), "the results")
        if full_disk:
            return f"Error: {full_disk}"
        # A job that fails gives its own message, and these errors only repeat that it did.
        if self.failed or vars(record).get("exception") == "RuleException":
            return None
        self.failed = True
        return self.format(record)

    def _failure(self, fields: dict[str, Any]) -> str:
        """Word a job's failure. A local job has printed its own error, and a cluster gives a reason."""
        reason = fields["rule_msg"] or ""
        lines = [f"Failed: {_output_of(fields)}. Finished work is kept, and the same command goes on."]
        lines += _indented(reason.splitlines()[:TAIL_LINES])
        for log in filter(Path.is_file, map(Path, fields["log"])):
            lines.append(f"Log: {log.absolute()}")
            if reason:
                lines += _indented(log.read_text(errors="replace").splitlines()[-TAIL_LINES:])
        return "\n".join(lines)

    def close(self) -> None:
        self.status.close()
        if self.brief and not (self.total or self.failed):
            self._print("Nothing to be done: the results are up to date.")
        self._print("\n".join(self.preamble or ()))
        self.brief = False
        self.preamble = None
        super().close()
