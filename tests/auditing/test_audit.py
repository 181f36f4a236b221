import copy
import json
import random
import re
import shutil
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
import timm
import torch
from safetensors.torch import load_file
from torch import nn

from pubdef.audit import backbones, recipe
from pubdef.cli import main, run
from pubdef.cli.claim import Claim
from pubdef.inputs.models import ancestry
from pubdef.inputs.models.card import read_card
from pubdef_core import PubDefError, audit, load_model
from pubdef_core.models.heads import by_fold, folds_of
from tests import warm
from tests.auditing.conftest import NETS, fit, pictures, tensors
from tests.manual import commands
from tests.workflow import in_process, launch


@pytest.fixture(autouse=True)
def warm_snakemake(monkeypatch):
    monkeypatch.setattr(sys, "executable", warm.python())


def command(*arguments):
    return main(["audit", *map(str, arguments), "--cores", "1"])


def verdict(name):
    return json.loads(Path(f"results/{name}/tables/verdict.json").read_bytes())


def test_the_command_and_the_call_agree_and_name_the_ancestor(world, capfd):
    root, model = world
    flags = [
        "--factory",
        f"{root}/nets.py:build",
        "--weights",
        root / "mine.pt",
        "--seed",
        3,
        "--epsilon",
        "16/255",
    ]
    assert command(root / "test.npz", *flags, "--fail-below", 90) == 3
    shown = capfd.readouterr()
    assert "The ancestor of deployed is the public backbone base." in " ".join(shown.out.split())
    assert "does not pass --fail-below 90" in shown.err

    files = set(Path().rglob("*"))
    result = audit(model, *tensors(*pictures(150, 2)), 16 / 255, seed=3, fail_below=90)
    assert set(Path().rglob("*")) == files
    row, grid = verdict("test")["defenses"]["deployed"], pd.read_csv("results/test/tables/grid.csv")
    assert (result.clean, result.worst) == (row["clean"], row["worst"]) and result.worst < result.clean - 30
    pd.testing.assert_frame_equal(
        *(frame[["source", "attack", "accuracy", "n"]] for frame in (result.grid, grid))
    )
    assert "the model gets 100.0% of 150 images right" in shown.err.partition("[1/")[0]
    assert "Provisional verdict: deployed keeps" in shown.err and not verdict("test")["provisional"]
    assert row["worst_source"] == "ancestor" and result.trusted and "Next step" in repr(result)
    assert [model.name for model in Path("results/test/models").iterdir()] == ["ancestor"]
    page = Path("results/test/report.html").read_text()
    assert "The games" not in page and "Table 1" not in page and "A clean image" not in page
    assert "Fails the gate of 90%" in page and result.passed is False
    assert result.verdict["reasons"] == verdict("test")["reasons"]
    assert command(root / "test.npz", *flags, "--fail-below", 0, "--show-images") == 0
    assert "A clean image" in Path("results/test/report.html").read_text()

    # No image is attacked by a head that saw it: each fold has its own, and an image keeps its fold.
    source, images = load_model("results/test/models/ancestor"), pictures(150, 2)[0].transpose(0, 3, 1, 2)
    heads = [
        (set(folds_of(images[rows])), source.network.head.bias.sum().item())
        for rows in by_fold([source], images)
    ]
    assert [folds for folds, _ in heads] == [{n} for n in range(5)] and len({bias for _, bias in heads}) == 5


def test_the_walk_through(world, short_search, capfd):
    """Hardening reuses the audit, and the export has the study's figures."""
    shutil.copytree(world[0] / "parts", "clothing")
    shutil.copy(world[0] / "mine.pt", "clothing.pt")
    Path("finetune.py").write_text(
        f"{NETS}\nfrom torchvision.transforms.functional import to_tensor as prepare\n"
    )
    tiny = ["--train-size", "60", "--test-size", "60", "--epsilon", "16/255", "--cores", "1"]
    tiny += ["--set", "steps=2"]
    first, harden, export, gate = commands("audit.md")[:4]
    assert main([*first, *tiny]) == 0 and "--harden" in verdict("clothing")["advice"]
    alone = verdict("clothing")["defenses"]["deployed"]
    stored = {str(path.relative_to("results/clothing")) for path in Path().glob("results/*/attacks/test/*/*")}
    capfd.readouterr()
    assert main([*harden, *tiny]) == 0
    made = launch.made(capfd.readouterr().err)
    assert "defenses/hardened" in made and stored and not made & {"models/ancestor", *stored}
    rows = verdict("clothing")["defenses"]
    hardened = rows["hardened"]
    assert list(rows) == ["deployed", "hardened", *recipe.ALTERNATIVES]
    assert rows["deployed"]["worst"] == alone["worst"]
    differences = pd.read_csv("results/clothing/tables/differences.csv")
    gains = differences.query("defense == 'hardened' and compared_with == 'deployed'")
    assert gains.accuracy.tolist() == ["clean", "worst"]

    assert main(export) == 0
    study = Path("results/clothing/clothing.yaml")
    exported = "  as-pt2: {method: pretrained, ancestor: ancestor, model: {file: ../../hardened/model.pt2}}\n"
    study.write_text(study.read_text().replace("defenses:\n", f"defenses:\n{exported}"))
    assert main(["run", str(study), "--cores", "1"]) == 0
    assert verdict("clothing")["defenses"]["as-pt2"]["worst"] == hardened["worst"]

    # The release, in a folder of its own, has the same figure from the very same stores.
    status, release = main([*gate, *tiny]), verdict("release")["defenses"]["deployed"]
    assert (release["clean"], release["worst"]) == (hardened["clean"], hardened["worst"])
    assert status == (0 if release["trusted"] and release["worst_ci_low"] >= float(gate[-1]) else 3)
    chunks = list(Path("results/release").glob("attacks/*/*/*/delta/c/0/0/0/0/0"))
    assert chunks and all(chunk.samefile(Path("results/clothing", *chunk.parts[2:])) for chunk in chunks)

    # A dry run changes nothing, and a second model in the first one's folder destroys nothing.
    before = launch.contents(study.parent)
    assert main([*first, *tiny, "-n"]) == 0 and launch.contents(study.parent) == before
    capfd.readouterr()
    assert main([*gate, *tiny, "--name", "clothing"]) == status
    shown = capfd.readouterr().err
    kept = launch.contents(Path(re.search(r"are kept in (.+)\.", shown)[1]))
    assert {"clothing.yaml", "tables/verdict.json", "defenses/hardened/weights.safetensors"} <= kept.keys()
    assert kept.items() <= before.items() and not Path("results/clothing/defenses/hardened").exists()
    assert not re.search(r"\] (models|attacks/test)/", shown)

    # An audit that stops early leaves no verdict in view.
    Path("clothing.pt").write_bytes(b"cut short")
    assert main([*first, *tiny]) == 2
    assert (
        not list(Path("results/clothing").glob("tables/*"))
        and not Path("results/clothing/report.html").exists()
    )


def test_a_hardened_model_that_stands_meets_the_attacks_of_its_twin(world, short_search, monkeypatch):
    """The walk-through's model falls on the first rung, before any twin is trained."""
    in_process.install(monkeypatch)
    monkeypatch.setattr(recipe, "ALTERNATIVES", {})
    monkeypatch.setattr(recipe, "ROBUST_BUDGETS", {})
    root = world[0]
    model = ["--factory", f"{root}/nets.py:build", "--weights", root / "mine.pt"]
    tiny = ["--test-size", 60, "--epsilon", "4/255", "--no-default-sources", "--set", "escalate=false"]
    assert command(root / "parts", *model, *tiny, "--harden") == 0

    twin = read_card(Path("results/parts/models/ancestor-hardened"))
    original = read_card(Path("results/parts/defenses/hardened"))
    assert twin["identities"] != original["identities"]
    for key in (*recipe.HARDENING, "epochs"):
        assert twin["provenance"]["course"]["recipe"][key] == original["provenance"]["course"]["recipe"][key]

    grid = pd.read_csv("results/parts/tables/grid.csv")
    from_twin = grid.query("defense == 'hardened' and source == 'ancestor-hardened'")
    hardened = verdict("parts")["defenses"]["hardened"]
    assert set(from_twin.threat) == {"transfer"}
    assert hardened["worst"] <= from_twin.accuracy.min() + 1e-6 < hardened["clean"]


def test_a_source_that_does_no_better_than_noise_is_too_weak_to_trust(world, short_search):
    x, y = tensors(*pictures(60, 2))
    blind = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, 3))
    result = audit(
        lambda batch: world[1](batch).argmax(1), x, y, 1 / 255, {"blind": blind}, default_sources=False
    )
    assert (
        not result.trusted
        and result.clean > 90
        and result.verdict["defenses"]["deployed"]["white_box"] is None
    )
    assert [text.partition(".")[0] for text in result.warnings[:2]] == [
        "This audit is too weak to trust",
        "No ancestor is known, so the figure may be far too high",
    ]
    with pytest.raises(PubDefError, match="attacks need its gradient"):
        audit(world[1], x, y, sources={"plain": len})


@pytest.mark.every_attack
def test_the_call_leaves_the_working_folder_and_the_callers_settings_alone(world, one_longer_run):
    (x, y), home, folders = tensors(*pictures(60, 2)), Path.cwd(), set()
    model = copy.deepcopy(world[1]).train()
    model.register_forward_pre_hook(lambda *_: folders.add(Path.cwd()))
    with matplotlib.rc_context({"font.size": 33}):
        result = audit(model, x, y, 3 / 255, default_sources=False)
        assert matplotlib.rcParams["font.size"] == 33 and result.grid["attack"].str.contains("@").any()
    assert folders == {home} and model.training and torch.tensor(1e-40).mul(1).item()


def test_more_sources_and_hints_never_raise_the_worst_case(world, one_longer_run):
    """By more than the race's error, which docs/speed.md states."""
    (root, model), (x, y), rng = world, tensors(*pictures(60, 2)), random.Random(0)
    torch.manual_seed(0)
    layers = (
        nn.Sequential(nn.AvgPool2d(side), nn.Flatten(), nn.Linear(3072 // side**2, 3)) for side in (4, 8, 16)
    )
    pool = {f"own-{number}": fit(network, 10, 0.02) for number, network in enumerate(layers)}
    last, given = audit(model, x, y, 3 / 255), {}
    assert last.trusted and 0 < last.worst < last.clean
    for name, hint in zip(rng.sample(list(pool), 3), ("none", None, str(root / "other")), strict=True):
        given = dict(rng.sample([*given.items(), (name, pool[name])], len(given) + 1))
        result = audit(model, x, y, 3 / 255, given, backbone=hint)
        cells = [
            {(row.source, row.attack, row.accuracy) for row in one.grid.itertuples() if "@" not in row.attack}
            for one in (last, result)
        ]
        assert cells[0] < cells[1] and result.worst <= last.worst + 1.7
        assert "The ancestor of deployed is the public backbone base." in result.verdict["summary"]
        last = result


def test_a_second_audit_touches_nothing_while_the_first_has_the_folder(world, capsys):
    (study := Path("results/test/test.yaml")).parent.mkdir(parents=True)
    study.write_text("the first's")
    with Claim(study.parent.resolve()):
        assert command(world[0] / "test.npz", "--factory", f"{world[0]}/nets.py:build", "--accuracy", 0) == 2
    assert "Another run is using" in capsys.readouterr().err and study.read_text() == "the first's"


def test_folders_that_differ_after_a_dot_get_results_of_their_own(world, monkeypatch):
    monkeypatch.setattr(run, "to_verdict", lambda args: 0)
    for name in ("digits", "digits.v2"):
        Path(name).symlink_to(shutil.copytree(world[0] / "parts/test", Path("data", name)))
        assert command(name, "--factory", f"{world[0]}/nets.py:build", "--accuracy", 0) == 0
    assert sorted(folder.name for folder in Path("results").iterdir()) == ["digits", "digits-v2"]


def test_the_ancestor_is_known_through_onnx_and_a_stranger_is_not(world, tmp_path):
    root, model = world
    base = ancestry.of_files([root / "base/model.safetensors"])
    torch.onnx.export(model, (torch.rand(1, 3, 32, 32),), tmp_path / "model.onnx")
    torch.manual_seed(5)
    scratch = fit(timm.create_model("test_resnet", num_classes=3), 40, 3e-3)
    assert ancestry.likeness(base, ancestry.of_onnx(tmp_path / "model.onnx")) > ancestry.CERTAIN
    assert ancestry.likeness(base, ancestry.of_module(scratch)) < ancestry.RELATED / 2


def test_fused_attention_matches_its_three_projections():
    fused = torch.from_numpy(np.random.default_rng(0).normal(size=(192, 64)))
    apart, stored = ancestry.matrices(fused.chunk(3)), ancestry.matrices([fused.T], transposes=True)
    assert ancestry.likeness(apart, stored) == pytest.approx(1)


def test_a_public_model_that_is_deployed_unchanged_is_open_to_its_own_attacks(world, monkeypatch):
    base = timm.create_model("test_resnet", num_classes=3)
    base.load_state_dict(load_file(world[0] / "base/model.safetensors"))
    monkeypatch.setattr(backbones, "_ways_to_use", lambda backbone, *_: [{"timm": backbone.name}])
    result = audit(base.eval(), *tensors(*pictures(60, 2)), 16 / 255, default_sources=False)
    assert result.worst == 0 and result.verdict["defenses"]["deployed"]["worst_source"] == "ancestor"


@pytest.mark.parametrize("threshold", [0.9, 101])
def test_a_threshold_must_be_in_percent(world, threshold, capsys):
    with pytest.raises(PubDefError, match="give a percentage"):
        audit(world[1], *tensors(*pictures(6, 2)), fail_below=threshold)
    with pytest.raises(SystemExit):
        command(world[0] / "test.npz", "--file", "model.onnx", "--fail-below", threshold)
    assert "give a percentage" in capsys.readouterr().err
