from pathlib import Path

import pytest

from tests.workflow import launch
from tests.workflow.project import FOLDER, Project


@pytest.fixture(scope="session")
def finished(tmp_path_factory: pytest.TempPathFactory) -> Project:
    """One whole run of plain Snakemake. Tests only read it.

    It is cold, so the warm runs that go on from it have another seed for Python's hashes.
    """
    project = Project.create(tmp_path_factory.mktemp("workflow") / FOLDER)
    arguments = ["--snakefile", launch.WORKFLOW / "Snakefile", "--cores", 1, "--config", "study=tiny.yaml"]
    run = launch.start("snakemake", *arguments, cwd=project.folder, cold=True)
    (project.folder / "terminal.log").write_text(launch.finish(run))
    return project


@pytest.fixture
def project(finished: Project, tmp_path: Path) -> Project:
    """A copy of the finished run, to change or to damage."""
    return finished.copy(tmp_path / FOLDER)
