import shutil
from pathlib import Path

import pytest

from pubdef_core.cli import main
from pubdef_core.plan.results import plan_file


@pytest.fixture
def mine(world):
    return ["--factory", f"{world[0]}/nets.py:build", "--weights", f"{world[0]}/mine.pt"]


def written(*arguments):
    assert main(["init", *map(str, arguments)]) == 0
    return plan_file(Path("study.yaml").resolve())


@pytest.mark.parametrize("name", ['my: "data" #1 {x}\\é', "no", "~tilde"])
def test_odd_paths_survive(world, name, tmp_path):
    root = shutil.copytree(world[0] / "parts", tmp_path / name)
    shutil.copy(world[0] / "nets.py", root)
    shutil.copy(world[0] / "mine.pt", root / "w: 1.pt")
    model = [
        "--factory",
        f"{root}/nets.py:build",
        "--weights",
        f"{root}/w: 1.pt",
        "--mean",
        "0.5",
        "--std",
        "1e-5",
    ]
    study = written(root, *model, "--no-flip").study
    deployed = study.defenses["deployed"].model
    assert (study.data.folder, study.data.mirrors) == (root, False)
    assert (deployed.factory, deployed.weights, deployed.std) == (model[1], model[3], [1e-5])


def test_it_splits_class_folders_and_judges_by_attackers_that_hardening_never_met(world, mine):
    plan = written(world[0] / "parts/test", *mine)
    assert plan.outline.sizes == {"test": 45, "validation": 10, "public": 19, "train": 76}
    assert plan.study.sources["ancestor"].timm == str(world[0] / "base")
    hardened = plan.models[Path("defenses/hardened")].course
    assert {stream.source for stream in hardened.streams} == {"ancestor", "ancestor-finetuned"}
    assert [plan.models[Path("models", name)].images.stem for name in ("ancestor", "outsider")] == [
        "train",
        "public",
    ]
    assert plan.models[Path("twins/defenses/hardened")].course.init == [Path("models/ancestor")]


def test_a_lost_default_is_a_warning_and_stand_ins_are_the_last_resort(world, mine, catalogue, capsys):
    catalogue["defaults"]["other"] = "/absent/other"
    assert "other" not in written(world[0] / "parts", *mine).study.sources
    assert "The default backbone /absent/other is left out" in capsys.readouterr().out
    Path("study.yaml").unlink()
    catalogue.update(defaults={"other": "/absent/other"}, families={})
    study = written(world[0] / "parts", *mine).study
    assert all(source.train for source in study.sources.values()) and "from scratch" in study.notes[0]


def test_it_overwrites_nothing_and_leaves_no_study_that_cannot_run(world, mine, capsys):
    parts = str(world[0] / "parts")
    for arguments, message in [
        (["absent", *mine], "there is no absent"),
        ([parts, "--factory", "nets.py:build"], "there is no nets.py"),
        ([parts, *mine, "--epsilon", "8"], "8/255"),
        ([parts, *mine, "--mean", "0.5"], "together"),
        ([parts, *mine, "--backbone", "/absent/base"], "The backbone that you named cannot be used"),
        ([parts, "--timm", "test_resnet"[:-1]], "timm has no such model"),
    ]:
        assert main(["init", *arguments]) == 2 and message in capsys.readouterr().err
        assert not list(Path().iterdir())
    Path("study.yaml").write_text("mine")
    assert main(["init", parts, *mine]) == 2 and Path("study.yaml").read_text() == "mine"
