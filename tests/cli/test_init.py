from argparse import ArgumentParser
from pathlib import Path

import pytest
from PIL import Image

from pubdef_core.cli import init
from pubdef_core.errors import PubDefError
from pubdef_core.plan.results import plan_file


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def images(root, classes, splits=("train", "test")):
    for folder in (Path(root, split, name) for split in splits for name in classes):
        folder.mkdir(parents=True)
        for number in range(3):
            Image.new("RGB", (32, 32), (number, 0, 0)).save(folder / f"{number}.png")
    return root


def written(*arguments):
    parser = ArgumentParser()
    init.add_arguments(parser)
    init.main(args := parser.parse_args(arguments))
    return plan_file(args.output.resolve()).study


@pytest.mark.parametrize("name", ['my: "data" #1 {x}\\é', "no", "~tilde"])
def test_odd_paths_survive(name, tmp_path):
    root = tmp_path / name
    images(root, ["bolt", "nut"])
    for file in ("nets.py", "w: 1.pt"):
        (root / file).touch()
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
    study = written(str(root), *model, "--no-flip")
    deployed, hardened = study.defenses["deployed"].model, study.defenses["hardened"]
    assert (study.data.folder, study.data.mirrors) == (root, False)
    assert (deployed.factory, deployed.weights, deployed.std) == (model[1], model[3], [1e-5])
    assert (hardened.method, hardened.init, hardened.min_crop_area) == ("pubdef-hardened", "deployed", 0.5)
    assert all(source.train for source in study.sources.values()) and any(a.decoy for a in study.attacks)


@pytest.mark.parametrize(
    ("classes", "hub"), [(["cat", "dog"], "aaraki/"), (["tench", "goldfish"], "microsoft/")]
)
def test_known_classes_get_public_sources(classes, hub):
    study = written(images("photos", classes, [""]), "--timm", "resnet18", "-o", "studies/mine.yaml")
    assert next(iter(study.sources.values())).huggingface.startswith(hub)
    assert list(study.defenses) == ["deployed"] and study.data.folder == Path("photos").resolve()


def test_it_says_when_it_has_no_sources(capsys):
    written(images("digits", "0123456789", [""]), "--huggingface", "me/digits")
    assert "replace the sources" in capsys.readouterr().out


def test_it_overwrites_nothing_and_leaves_no_bad_study():
    images("parts", ["bolt", "nut"])
    for arguments, message in [
        (["absent", "--timm", "x"], "there is no absent"),
        (["parts", "--factory", "nets.py:build"], "there is no nets.py"),
        (["parts", "--timm", "x", "--epsilon", "8"], "8/255"),
        (["parts", "--timm", "x", "--mean", "0.5"], "together"),
    ]:
        with pytest.raises(PubDefError, match=message):
            written(*arguments)
        assert not Path("study.yaml").exists()
    Path("study.yaml").write_text("mine")
    with pytest.raises(PubDefError, match="exists"):
        written("parts", "--timm", "x")
    assert Path("study.yaml").read_text() == "mine"
