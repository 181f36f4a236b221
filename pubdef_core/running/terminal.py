"""A calm terminal: a line for each finished job, and errors. Snakemake's log file still gets everything."""

import logging
from pathlib import Path

from pubdef_core.running.space import no_room

_PREAMBLE = ("Config file ", "Assuming unrestricted", "Workflow has started", "Building DAG")
_ECHOES = ("CalledProcessError", "Exiting because a job", "At least one job did not complete")
"""What Snakemake adds after a job has given its own message."""
_TAIL_LINES = 12


class Terminal(logging.Formatter):
    """Both the filter and the formatter of Snakemake's stream handler."""

    def __init__(self) -> None:
        super().__init__()
        self.results: Path | None = None
        """Set once it is known that jobs will run. Until then, what Snakemake says is what was asked for."""
        self.remote = False
        self.jobs = 0
        """Snakemake's own count includes the targets, which only gather the jobs."""
        self._done = 0
        self._original = logging.Formatter()
        self._outputs: dict[int, str] = {}
        self._finished = ""

    def attach(self, logger: logging.Logger) -> None:
        logging.raiseExceptions = False  # Or a full disk brings a trace for every line of the log file.
        for handler in logger.handlers:
            if handler.name == "DefaultStreamHandler":
                self._original = handler.formatter or self._original
                handler.addFilter(self)
                handler.setFormatter(self)

    def filter(self, record: logging.LogRecord) -> bool:
        fields, text = vars(record), str(record.msg)
        if self.results is None:
            return not text.startswith(_PREAMBLE)
        event = fields.get("event")
        if event == "job_info":
            self._outputs[fields["jobid"]] = next(iter(fields["output"]), "")
        elif event == "job_finished":
            self._finished = self._outputs.get(fields["job_id"], "")
            self._done += bool(self._finished)
        elif event == "progress":
            return bool(self._finished)
        if record.levelno > logging.INFO:
            return event == "job_error" or not any(echo in text for echo in _ECHOES)
        return text.startswith(("Nothing to be done", "Trying to restart", "Terminating", "Will exit"))

    def format(self, record: logging.LogRecord) -> str:
        fields = vars(record)
        if self.results is not None:
            if fields.get("event") == "progress":
                return f"[{self._done}/{self.jobs}] {self._finished}"
            if fields.get("event") == "job_error" and fields["output"]:
                return self._failure(fields["output"][0], [self.results / log for log in fields["log"]])
            if record.levelno >= logging.ERROR and (message := no_room(str(record.msg), "the results")):
                return f"Error: {message}"
            if str(record.msg).startswith("Nothing to be done"):
                return f"Nothing to be done: {self.results} is up to date."
        return self._original.format(record)

    def _failure(self, output: str, logs: list[Path]) -> str:
        """A local job has printed its own error. One on a cluster has only its logs."""
        lines = [f"Failed: {output}, in {self.results}. Finished work is kept, and the same command goes on."]
        for log in filter(Path.is_file, logs):
            lines.append(f"Log: {log}")
            if self.remote:
                lines += [
                    f"    {line}" for line in log.read_text(errors="replace").splitlines()[-_TAIL_LINES:]
                ]
        return "\n".join(lines)
