import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch

from pubdef_core import PubDefError, audit, load_model
from pubdef_core.cli import main
from pubdef_core.models import ancestry
from pubdef_core.models.heads import by_fold, folds_of
from tests.auditing.conftest import fit, pictures, tensors
from tests.manual import commands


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
    result = audit(model, *tensors(*pictures(150, 2)), 16 / 255, seed=3)
    assert set(Path().rglob("*")) == files
    row, grid = verdict("test")["defenses"]["deployed"], pd.read_csv("results/test/tables/grid.csv")
    assert (result.clean, result.worst) == (row["clean"], row["worst"]) and result.worst < result.clean - 30
    pd.testing.assert_frame_equal(
        *(frame[["source", "attack", "accuracy", "n"]] for frame in (result.grid, grid))
    )
    assert row["worst_source"] in ("ancestor", "ensemble") and result.trusted and "Next step" in repr(result)
    page = Path("results/test/report.html").read_text()
    assert "The games" not in page and "Table 1" not in page
    assert command(root / "test.npz", *flags, "--fail-below", 0) == 0

    # No image is attacked by a head that saw it: each fold has its own, and an image keeps its fold.
    source, images = load_model("results/test/models/ancestor"), pictures(150, 2)[0].transpose(0, 3, 1, 2)
    heads = [
        (set(folds_of(images[rows])), source.network.head.bias.sum().item())
        for rows in by_fold([source], images)
    ]
    assert [folds for folds, _ in heads] == [{n} for n in range(5)] and len({bias for _, bias in heads}) == 5


def test_the_walk_through(world, capfd):
    """Hardening reuses the audit, and the export has the study's figures."""
    shutil.copytree(world[0], ".", dirs_exist_ok=True)
    tiny = ["--test-size", "60", "--epsilon", "16/255", "--cores", "1"]
    first, harden, export, gate = commands("audit.md")
    assert main([*first, *tiny]) == 0 and "--harden" in verdict("parts")["advice"]
    capfd.readouterr()
    assert main([*harden, *tiny]) == 0
    made = set(re.findall(r"\] (.+)", capfd.readouterr().err))
    assert "defenses/hardened" in made and not made & {"models/ancestor", "attacks/test/ancestor/dim.zarr"}
    hardened = verdict("parts")["defenses"]["hardened"]
    assert hardened["twin_worst"] <= hardened["worst"]
    assert len(pd.read_csv("results/parts/tables/differences.csv")) == 2

    assert main(export) == 0
    study = Path("results/parts/parts.yaml")
    exported = "".join(
        f"  as-{kind}: {{method: pretrained, model: {{file: ../../hardened/model.{kind}}}}}\n"
        for kind in ("pt2", "onnx")
    )
    study.write_text(study.read_text().replace("defenses:\n", f"defenses:\n{exported}"))
    assert main(["run", str(study), "--cores", "1", "--fail-below", "0"]) == 0
    assert "passes --fail-below 0" in capfd.readouterr().err
    rows = verdict("parts")["defenses"]
    assert (
        len({(rows[name]["clean"], rows[name]["worst"]) for name in ("hardened", "as-pt2", "as-onnx")}) == 1
    )

    status, found = main([*gate, *tiny]), verdict("release")
    assert status == (
        0 if found["trusted"] and found["defenses"]["deployed"]["worst"] >= float(gate[-1]) else 3
    )
    assert main([*first, *tiny, "--dry-run"]) == 0 and "as-onnx" in study.with_suffix(".previous").read_text()


def test_a_source_that_does_no_better_than_noise_is_too_weak_to_trust(world):
    x, y = tensors(*pictures(60, 2))
    blind = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, 3))
    result = audit(lambda batch: world[1](batch).argmax(1), x, y, 1 / 255, {"blind": blind})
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
