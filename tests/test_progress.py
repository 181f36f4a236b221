import io
import sys
import threading

from pubdef_core.progress import ERASE_LINE, say, status_line


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.drawn = threading.Event()

    def isatty(self):
        return True

    def flush(self):
        self.drawn.set()


def test_a_terminal_gets_a_status_line_that_other_lines_erase(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with status_line(lambda: "attacking"):
        assert terminal.drawn.wait(60)
        say("done")
    assert " attacking\r" in terminal.getvalue() and f"{ERASE_LINE}done\n" in terminal.getvalue()


def test_a_log_gets_plain_lines(capsys):
    with status_line(lambda: "attacking"):
        say("done")
    assert capsys.readouterr().err == "done\n"
