"""An export that was killed, or that meets another one."""

import subprocess
import sys

import pytest

from pubdef.export.destination import new_folder
from pubdef_core.errors import PubDefError

KILLED = """
import os, sys
from pathlib import Path
from pubdef.export.destination import new_folder

def rename_and_die(source, target):
    os.rename(source, target)
    os._exit(9)

with new_folder(Path(sys.argv[1]), Path("model")) as draft:
    (draft / "a").write_text("old")
    (draft / "b").write_text("old")
    if sys.argv[2] == "writing":
        os._exit(9)
    Path.rename = rename_and_die
"""


def kill_export(folder, moment):
    assert subprocess.run([sys.executable, "-c", KILLED, folder, moment]).returncode == 9


def export(folder):
    with new_folder(folder, folder.with_name("model")) as draft:
        (draft / "c").write_text("new")


@pytest.mark.parametrize(("exists", "moment"), [(True, "writing"), (True, "moving"), (False, "writing")])
def test_a_retry_clears_what_a_kill_left(tmp_path, exists, moment):
    folder = tmp_path / "out"
    if exists:
        folder.mkdir()
    kill_export(folder, moment)
    export(folder)
    assert set(tmp_path.rglob("*")) == {folder, folder / "c"}


@pytest.mark.parametrize("names", ["ab", "z"])
def test_a_file_that_the_user_wrote_since_stops_the_retry(tmp_path, names):
    kill_export(tmp_path, "moving")
    for name in names:
        (tmp_path / name).write_text("mine")
    with pytest.raises(PubDefError, match="not an empty folder"):
        export(tmp_path)
    assert all((tmp_path / name).read_text() == "mine" for name in names)


def test_a_running_export_is_left_alone(tmp_path):
    with new_folder(tmp_path, tmp_path.with_name("model")) as draft:
        (draft / "a").write_text("first")
        with pytest.raises(PubDefError, match="Another export"):
            export(tmp_path)
    assert list(tmp_path.iterdir()) == [tmp_path / "a"]
