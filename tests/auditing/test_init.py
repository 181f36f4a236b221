import json
import shutil
from pathlib import Path

import pytest
import torch
from torch import nn

from pubdef.audit import backbones
from pubdef.cli import main
from pubdef.inputs.data.readers import read_dataset
from pubdef.inputs.data.settings import DataSpec
from pubdef.plan.estimate import work_left
from pubdef.plan.results import plan_file
from pubdef_core.data.task import Task


@pytest.fixture
def mine(world):
    return ["--factory", f"{world[0]}/nets.py:build", "--weights", f"{world[0]}/mine.pt"]


def written(*arguments):
    Path("study.yaml").unlink(missing_ok=True)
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
    study = written(root, *model, "--no-flip", "--accuracy", 0).study
    deployed = study.defenses["deployed"].model
    assert (study.data.folder, study.data.mirrors) == (root, False)
    assert (deployed.factory, deployed.weights, deployed.std) == (model[1], model[3], [1e-5])


def test_it_splits_class_folders_and_gives_the_attacker_as_many_images_as_the_owner(world, mine):
    plan = written(world[0] / "parts/test", *mine)
    sizes = {"test": 45, "validation": 10, "public": 0, "train": 95}
    assert plan.dataset.sizes == pytest.approx(sizes, abs=12) and sum(plan.dataset.sizes.values()) == 150
    assert plan.study.sources["ancestor"].timm == str(world[0] / "base")
    hardened = plan.jobs[Path("defenses/hardened")]["config"]
    assert hardened.init == [Path("defenses/deployed")] and not hardened.stored_attacks

    names = ("robust-small", "robust-large", "hardened")
    small, large, twin = (plan.jobs[Path(f"models/ancestor-{name}")]["config"] for name in names)
    assert small.images == large.images == twin.images == hardened.images
    assert (small.recipe.epsilon, large.recipe.epsilon) == pytest.approx((2 / 255, 6 / 255))
    assert twin.init == [Path("models/ancestor-finetuned")] and not twin.stored_attacks
    assert Path("twins/defenses/hardened") not in plan.jobs


def test_an_export_meets_the_same_attackers_as_the_model_that_was_hardened(world, mine):
    torch.jit.trace(world[1], torch.rand(2, 3, 32, 32)).save("model.pt")
    hardening = written(world[0] / "parts", *mine).study
    release = written(world[0] / "parts", "--file", "model.pt").study
    assert (release.sources, release.attacks) == (hardening.sources, hardening.attacks)


def test_the_documented_settings_shorten_an_audit(world, mine):
    def passes(*options):
        return sum(job.cost.passes for _, job in work_left(written(world[0] / "parts", *mine, *options)))

    assert max(passes("--set", "twins=null"), passes("--set", "escalate=false")) < passes()


def test_a_default_backbone_is_not_downloaded_for_the_study(world, mine, catalogue, monkeypatch):
    asked = []
    catalogue["defaults"]["other"] = "owner/unlike"
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", asked.append)
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: pytest.fail("downloaded"))
    source = written(world[0] / "parts", *mine).study.sources["other"]
    assert (source.huggingface, source.stage, len(asked)) == ("owner/unlike", 2, 1)


def test_a_lost_default_is_a_doubt_and_stand_ins_are_the_last_resort(world, mine, catalogue, capsys):
    catalogue["defaults"]["other"] = "/absent/other"
    study = written(world[0] / "parts", *mine).study
    assert "other" not in study.sources and "/absent/other is left out" in study.doubts[0]
    assert "The default backbone /absent/other is left out" in capsys.readouterr().out
    assert written(world[0] / "parts", *mine, "--source", world[0] / "other").study.doubts == study.doubts
    catalogue.update(defaults={"other": "/absent/other"}, families={})
    study = written(world[0] / "parts", *mine).study
    assert all(source.train for source in study.sources.values()) and "from scratch" in study.doubts[0]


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


@pytest.mark.parametrize("option", ["--source", "--backbone"])
def test_naming_another_model_adds_it_and_the_ancestor_is_still_found(world, mine, option):
    plain = written(world[0] / "parts", *mine).study
    study = written(world[0] / "parts", *mine, option, world[0] / "other").study
    assert study.sources["ancestor"].timm == str(world[0] / "base") and not study.doubts
    assert all(study.sources[name] == source for name, source in plain.sources.items())
    assert len(study.sources) > len(plain.sources)


def test_a_named_backbone_that_the_weights_do_not_show_is_no_ancestor(world, mine, catalogue):
    del catalogue["families"]["base"]
    study = written(world[0] / "parts", *mine, "--backbone", world[0] / "other").study
    assert study.defenses["deployed"].ancestor is None and "do not resemble" in study.doubts[0]


def test_a_service_is_attacked_from_the_siblings_of_its_named_backbone_too(world, catalogue):
    catalogue["families"]["other"]["models"] += catalogue["families"].pop("base")["models"]
    Path("client.py").write_text("def predict(images): ...")
    study = written(
        world[0] / "parts", "--predict", "client.py:predict", "--backbone", world[0] / "other"
    ).study
    assert study.sources["sibling-1"].timm == str(world[0] / "base")


@pytest.mark.filterwarnings("ignore")
def test_every_format_of_a_model_that_resizes_gets_the_same_sources(world):
    model, example = nn.Sequential(nn.Upsample(48), world[1]).eval(), (torch.rand(2, 3, 32, 32),)
    program = torch.export.export(model, example, dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    torch.export.save(program, "model.pt2")
    torch.onnx.export(program, f="model.onnx")
    torch.jit.freeze(torch.jit.trace(model, example)).save("model.pt")
    found = [
        written(world[0] / "parts", "--file", f"model.{kind}").study.sources for kind in ("pt2", "onnx", "pt")
    ]
    assert found[0] == found[1] == found[2] and found[0]["ancestor"].input_size == (48, 48)


def test_the_way_out_of_an_error_is_an_option(world, capsys):
    torch.save(world[1], "whole.pt")
    model = [world[0] / "parts", "--factory", f"{world[0]}/nets.py:build", "--weights", "whole.pt"]
    assert main(["init", *map(str, model)]) == 2 and "--trust-pickle" in capsys.readouterr().err
    more = ["--mean", "0", "--std", "1/255", "--accuracy", "0", "--set", "defenses.hardened.epochs=2"]
    defenses = written(*model, "--trust-pickle", *more).study.defenses
    assert (defenses["deployed"].model.std, defenses["hardened"].epochs) == ([1 / 255], 2)


@pytest.mark.known_bad
def test_an_ancestor_with_imagenets_classes_is_attacked_at_the_models_size(monkeypatch):
    monkeypatch.setattr(backbones, "load_backbone", lambda spec, task: None)
    task = Task(classes=["tench", "goldfish"], imagenet_indices=[0, 1], shape=(3, 224, 224))
    keys = backbones.source_keys(backbones.Backbone("resnet18.a1_in1k"), task, (128, 128))
    assert keys == {"timm": "resnet18.a1_in1k", "input_size": [128, 128]}


def test_a_split_by_position_is_not_taken_for_todays(world, mine, capsys):
    images = world[0] / "parts/test"
    signature = read_dataset(DataSpec(folder=images)).signature()
    saved = {"study": {"data": {"test_share": 0.3}}, "outline": {"signature": signature}}
    Path("results/first/defenses/hardened").mkdir(parents=True)
    Path("results/first/study.json").write_text(json.dumps(saved))
    assert main(["audit", str(images), *mine]) == 2 and "Harden it again" in capsys.readouterr().err


def test_with_no_backbone_and_no_default_sources_nothing_is_downloaded(world, mine, catalogue, monkeypatch):
    catalogue["families"] = {"hub": catalogue["families"]["base"] | {"models": ["owner/absent"]}}
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: pytest.fail("downloaded"))
    options = ["--backbone", "none", "--no-default-sources", "--source", world[0] / "other"]
    assert not written(world[0] / "parts", *mine, *options).study.doubts
