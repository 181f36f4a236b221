"""`--logger pubdef`: a line for each finished job, and errors. Snakemake's log file still gets everything."""

import logging
import math
import time
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent

from pubdef_core.progress import say, status_line

if TYPE_CHECKING:
    from pubdef.run.narration import Outlook

TAIL_LINES = 12
QUIET_SECONDS = 30
REPLACED = "were not present when the DAG was created"
"""Snakemake warns so of the provisional report, which the final one is meant to replace."""


def _minutes(seconds: float) -> str:
    return f"{math.ceil(seconds / 60)} min"


class Clock:
    """Guesses the time left of a default run, from how fast its finished jobs made their gradient passes."""

    def __init__(self, outlook: "Outlook") -> None:
        self.outlook = outlook
        self.began = time.monotonic()
        self.running: dict[int, tuple[float, float]] = {}
        """Each job's passes, and when it started."""
        self.passes = 0.0
        self.seconds = 0.0
        self.passes_since = 0.0
        """Those that have been made since the outlook's last update."""
        self.updates = outlook.updates

    def start(self, job: int, passes: float) -> None:
        from pubdef.plan.estimate import JOB_PASSES  # Every Snakemake run imports this plugin.

        if self.updates != self.outlook.updates:
            self.updates = self.outlook.updates
            self.passes_since = 0.0
        self.running[job] = passes + JOB_PASSES, time.monotonic()

    def finish(self, job: int) -> None:
        if job in self.running:
            passes, start = self.running.pop(job)
            self.passes += passes
            self.passes_since += passes
            self.seconds += time.monotonic() - start

    def _seconds_for(self, passes: float) -> float:
        now = time.monotonic()
        spent = sum(now - start for _, start in list(self.running.values()))
        done = self.passes_since if self.updates == self.outlook.updates else 0
        work = (passes - done) * self.seconds / self.passes - spent
        return max(0, work * (now - self.began) / (self.seconds + spent))

    def left(self) -> str:
        """Nothing until a tenth or a first rung is done, since the first jobs are mostly downloads."""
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
    writes_to_file = has_filter = has_formatter = needs_rulegraph = False

    def __post_init__(self) -> None:
        logging.raiseExceptions = False  # Or a full disk brings a trace for every line of the log file.
        self.calm = self.table_only = self.failed = False
        self.preamble: list[str] | None = []
        """What Snakemake says before a run. If none follows, as under --unlock, it is what was asked for."""
        from pubdef.run.narration import OUTLOOK

        self.total = 0
        self.clock = Clock(OUTLOOK)
        self.is_default_run = False
        self.status = ExitStack()
        self.outputs: dict[int, str] = {}
        self.done: set[int] = set()

    def emit(self, record: logging.LogRecord) -> None:
        fields, shown = vars(record), self.common_settings
        if fields.get("event") == LogEvent.WORKFLOW_STARTED:
            brief = not (shown.printshellcmds or shown.verbose or shown.quiet)
            self.calm, self.table_only = brief and not shown.dryrun, brief and shown.dryrun
            self.preamble = None
        if self.preamble is not None and record.levelno == logging.INFO:
            self.preamble.append(self.format(record))
        elif self.calm:
            self._print(self._briefly(record))
        elif self.table_only and fields.get("event") in (LogEvent.JOB_INFO, LogEvent.SHELLCMD):
            return
        elif self.table_only and fields.get("event") == LogEvent.RUN_INFO:
            self._print(None if self.total else self.format(record))  # Snakemake gives the table twice.
            self.total = fields["stats"]["total"]
        else:
            self._print("\n" * (fields.get("event") == LogEvent.JOB_INFO) + self.format(record))

    def _print(self, text: str | None) -> None:
        if not text or text == "None":
            return
        if self.common_settings.stdout:
            print(text, flush=True)
        else:
            say(text)

    def _time_left(self) -> str:
        return self.clock.left() if self.is_default_run else ""

    def _status(self) -> str:
        outlook = self.clock.outlook
        worst = outlook.worst and f"worst so far: {outlook.worst}"
        doing = " and ".join(outlook.doing(self.outputs.get(job, "")) for job in list(self.clock.running))
        return " | ".join(filter(None, [worst, self._time_left(), doing or "planning the next jobs"]))

    def _briefly(self, record: logging.LogRecord) -> str | None:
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
                self.clock.start(fields["jobid"], dict(fields["resources"]).get("passes", 0))
                again = fields["jobid"] in self.outputs
                self.outputs[fields["jobid"]] = output = next(iter(fields["output"]), fields["rule_name"])
                return f"Trying {output} again." if again else None
            case LogEvent.JOB_FINISHED:
                self.done.add(fields["job_id"])
                self.clock.finish(fields["job_id"])
                output = self.outputs.get(fields["job_id"], "")
                # The graph has yet to follow a checkpoint's decision, and the time left with it.
                left = "" if Path(output).parent.name == "search" else self._time_left()
                count = ", ".join(filter(None, [f"{len(self.done)}/{self.total}", left]))
                return f"[{count}] {output}"
            case _ if INTERRUPTED.is_set():  # The jobs that fail now were told to stop.
                self.failed = True
            case LogEvent.JOB_ERROR:
                self.failed = True
                return self._failure(fields)
            case _ if record.levelno >= logging.ERROR:
                from pubdef_core.errors import no_room

                if full := no_room(record.getMessage(), "the results"):
                    return f"Error: {full}"
                # A job that fails gives its own message, and these errors only repeat that it did.
                echo = self.failed or fields.get("exception") == "RuleException"
                self.failed |= not echo
                return None if echo else self.format(record)
            case _ if record.levelno == logging.WARNING:
                return None if REPLACED in record.getMessage() else self.format(record)
        return None

    def _failure(self, fields: dict[str, Any]) -> str:
        """A local job has printed its own error. For one on a cluster, the scheduler gives a reason."""
        output, reason = next(iter(fields["output"]), fields["rule_name"]), fields["rule_msg"]
        lines = [f"Failed: {output}. Finished work is kept, and the same command goes on."]
        lines += [f"    {line}" for line in (reason or "").splitlines()[:TAIL_LINES]]
        for log in filter(Path.is_file, map(Path, fields["log"])):
            lines.append(f"Log: {log.absolute()}")
            if reason:
                lines += [
                    f"    {line}" for line in log.read_text(errors="replace").splitlines()[-TAIL_LINES:]
                ]
        return "\n".join(lines)

    def close(self) -> None:
        self.status.close()
        if self.calm and not (self.total or self.failed):
            self._print("Nothing to be done: the results are up to date.")
        self._print("\n".join(self.preamble or ()))
        self.calm, self.preamble = False, None
        super().close()
