"""`--logger pubdef`: a line for each finished job, and errors. Snakemake's log file still gets everything."""

import logging
import os
import sys
import time
from pathlib import Path
from typing import Any

from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent

TAIL_LINES = 12
QUIET_SECONDS = 30


class Clock:
    """Guesses the time left of a default run, from how fast its finished jobs made their gradient passes."""

    def __init__(self) -> None:
        self.began, self.planned, self.passes, self.seconds = time.monotonic(), 0.0, 0.0, 0.0
        self.running: dict[int, tuple[float, float]] = {}

    def start(self, job: int, passes: float) -> None:
        from pubdef_core.plan.estimate import JOB_PASSES  # Every Snakemake run imports this plugin.

        self.running[job] = passes + JOB_PASSES, time.monotonic()

    def finish(self, job: int) -> None:
        if job in self.running:
            passes, start = self.running.pop(job)
            self.passes, self.seconds = self.passes + passes, self.seconds + time.monotonic() - start

    def left(self) -> str:
        """Nothing until a tenth is done, since the first jobs are mostly downloads."""
        now = time.monotonic()
        if now - self.began < QUIET_SECONDS or not 0 < self.planned / 10 < self.passes:
            return ""
        spent = sum(now - start for _, start in self.running.values())
        work = (self.planned - self.passes) * self.seconds / self.passes - spent
        minutes = round(work * (now - self.began) / (self.seconds + spent) / 60)
        return f", about {minutes} min left" if minutes > 0 else ""


class LogHandler(LogHandlerBase):
    writes_to_stream = True
    writes_to_file = has_filter = has_formatter = needs_rulegraph = False

    def __post_init__(self) -> None:
        logging.raiseExceptions = False  # Or a full disk brings a trace for every line of the log file.
        self.calm = self.table_only = self.failed = False
        self.preamble: list[str] | None = []
        """What Snakemake says before a run. If none follows, as under --unlock, it is what was asked for."""
        self.total, self.clock = 0, Clock()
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
        if text and text != "None":
            print(text, file=sys.stdout if self.common_settings.stdout else sys.stderr, flush=True)

    def _briefly(self, record: logging.LogRecord) -> str | None:
        fields = vars(record)
        match fields.get("event"):
            case LogEvent.RUN_INFO:
                self.total = fields["stats"]["total"]
                self.clock.planned = (
                    float(os.environ.get("PUBDEF_PASSES", 0)) if "all" in fields["stats"] else 0
                )
            case LogEvent.PROGRESS:
                self.total = fields["total"]  # A race adds jobs as it goes.
            case LogEvent.JOB_INFO:
                self.clock.start(fields["jobid"], dict(fields["resources"]).get("passes", 0))
                again = fields["jobid"] in self.outputs
                self.outputs[fields["jobid"]] = output = next(iter(fields["output"]), fields["rule_name"])
                return f"Trying {output} again." if again else None
            case LogEvent.JOB_FINISHED:
                self.done.add(fields["job_id"])
                self.clock.finish(fields["job_id"])
                return (
                    f"[{len(self.done)}/{self.total}{self.clock.left()}] {self.outputs.get(fields['job_id'])}"
                )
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
                return self.format(record)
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
        if self.calm and not (self.total or self.failed):
            self._print("Nothing to be done: the results are up to date.")
        self._print("\n".join(self.preamble or ()))
        self.calm, self.preamble = False, None
        super().close()
