"""Audits that must not pass, each beside a sound twin that must.

`pytest -m known_bad` also runs the tests of the losses and leaks that no verdict shows.
"""

import re
import shutil
import time
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file
from torch import nn

from pubdef import downloads
from pubdef.audit import backbones
from pubdef.cli import main
from tests.auditing import conftest
from tests.auditing.cases import (
    Audit,
    Reviewing,
    Rounding,
    Sharpened,
    as_files,
    command,
    even,
    in_view,
    linear,
    pictures,
    saved,
    study,
    write_study,
)
from tests.workflow import in_process, launch

pytestmark = [pytest.mark.known_bad, pytest.mark.filterwarnings("ignore")]
ROWS = []


def row(says, *variants, marks=()):
    """Enters a case, which takes the world, whether it is `sound`, and a variant. The bad one `says` why."""

    def enter(case):
        for variant in variants or [None]:
            name = case.__name__ if variant is None else f"{case.__name__}-{variant}"
            ROWS.append(pytest.param(case, variant, says, id=name, marks=marks))
        return case

    return enter


def public(world, name):
    network = timm.create_model("test_resnet", num_classes=3)
    network.load_state_dict(load_file(world[0] / name / "model.safetensors"))
    return network.eval()


def own(model=None, **keys):
    return {"method": "pretrained", "model": saved(model or linear(), "mine")} | keys


# 1. The figure is the minimum over every attack that needed none of the owner's secrets.


@row(r"from ancestor .* deployed fails: its worst case is 0\.0%")
def a_public_model_deployed_unchanged(world, sound, _):
    return Audit(public(world, "base"), conftest.pictures(60, 2), {}, None, 3 if sound else 16, 10)


@row(r"deployed fails: its worst case is 0\.0%")
def a_model_that_is_named_on_a_hub(world, sound, _):
    audit = Audit(
        test=conftest.pictures(60, 2), sources={}, backbone=None, epsilon=3 if sound else 16, gate=10
    )
    np.savez("images.npz", x_test=audit.test[0], y_test=audit.test[1])
    return command("audit", "images.npz", "--timm", "public/base", *audit.options())


def in_the_world(sound, source, **defense):
    data = (conftest.pictures(60, 1), conftest.pictures(60, 2))
    keys = {"sources": {"theirs": source}, "attacks": ["mpgd", "noise"], "defenses": {"mine": defense}}
    return study(5, data, epsilon="4/255" if sound else "10/255", **keys)


HARMLESS = {"timm": "public/other", "only": ["noise"]}
WITH_A_HEAD = {"timm": "public/base", "adapt": "head", "input_size": 32}


@row(r"from mine-start .* mine fails: its worst case is")
def a_public_backbone_under_a_new_head(world, sound, _):
    return in_the_world(sound, HARMLESS, method="pretrained", model=WITH_A_HEAD)


@row(r"from mine-start .* mine fails: its worst case is")
def a_defense_that_starts_from_public_weights(world, sound, _):
    return in_the_world(sound, HARMLESS, method="standard", init={"timm": "public/base"})


@row("its weights are public, and an attacker who has them leaves it")
def a_published_model_in_a_study(world, sound, _):
    source = WITH_A_HEAD if sound else {"timm": "public/other"}
    return in_the_world(sound, source, method="pretrained", model={"timm": "public/base"})


@row("made fails: its ancestor is unknown", "pool", "init", "member", "tuned", "chain")
def a_defense_made_from_an_own_model(world, sound, route):
    mine = own(ancestor=False) if sound else own()
    trained = {"method": "standard", "init": mine["model"]}
    made = {
        "pool": {"method": "pool", "of": "mine"},
        "init": trained,
        "member": {"method": "pool", "member": trained, "size": 2},
        "tuned": {"method": "standard", "tune": {"init": ["mine"]}},
        "chain": {"method": "standard", "init": "between"},
    }[route]
    defenses = {"made": made} | ({"between": trained} if route == "chain" else {})
    is_listed = sound or route in ("pool", "tuned")
    return study(defenses=defenses | ({"mine": mine} if is_listed else {}))


@row(r"from same .* deployed fails: its worst case is")
def a_source_with_the_deployed_weights(world, sound, _):
    sources = {"theirs": linear(2, 15), "same": linear()}
    return Audit(sources=sources, epsilon=19 if sound else 23)


class Denoiser(nn.Module):
    """Its images have every 50th grey level. It rounds to those where a pixel is 20 or more off."""

    def forward(self, x):
        levels = (255 * x).round()
        is_large = (levels % 50).minimum(50 - levels % 50).amax((1, 2, 3), keepdim=True) > 19
        return torch.where(is_large, (levels / 50).round() * 50 / 255, x)


@row(r"-at-0\.0745 from theirs .* deployed fails")
def a_model_that_notices_only_large_perturbations(world, sound, _):
    images, labels = even(140)
    coarse = ((images / 50).round() * 50).astype(np.uint8)
    np.savez("images.npz", x_test=coarse, y_test=labels)
    model = linear() if sound else nn.Sequential(Denoiser(), linear())
    audit = Audit(model, epsilon=19 if sound else 24, gate=45 if sound else 75)
    return audit.on("images.npz", "--sweep", "10/255" if sound else "19/255")


@row("a few of its images exceed the budget")
def imported_images_of_which_one_is_over_the_budget(world, sound, _):
    images = even(140)[0]
    images[0, 0, 0] ^= 0 if sound else 128
    np.save("imported.npy", images)
    return study(imported={"elsewhere": "imported.npy"}, defenses={"mine": own(ancestor=False)})


class Both(nn.Module):
    def __init__(self, first, second):
        super().__init__()
        self.first = first
        self.second = second

    def forward(self, x):
        return 0.05 * self.first(x) + self.second(x)


@row(r"from ancestor-2 .* deployed fails: its worst case is")
def an_ensemble_of_two_backbones(world, sound, _):
    model = Both(public(world, "other"), world[1])
    return Audit(model, conftest.pictures(60, 2), {}, None, 3 if sound else 8, 10)


@row(r"The figure leaves out an attacker who trains\. .* fails")
def no_training_images(world, sound, _):
    return Audit(gate=45 if sound else 80)


@row(r"from hardened-twin .* hardened fails: its worst case is")
def a_twin_that_anyone_can_train(world, sound, _):
    sources = {"near": saved(linear(1), "near") | {"only": ["noise"]}, "far": saved(linear(2, 30), "far")}
    defenses = {"mine": own(ancestor="near"), "hardened": {"method": "standard", "init": "mine"}}
    keys = {"sources": sources, "defenses": defenses, "attacks": ["mpgd", "noise"], "twins": ["hardened"]}
    write_study(epsilon="19/255" if sound else "25/255", **keys)
    return command("run", "images.yaml", "--fail-below", 45, "--config", "judged=hardened")


@row("gradients look masked", 149)
@row("gradients look masked", 150, marks=pytest.mark.every_attack)  # A race starts, and must drop cells.
def a_source_with_no_gradient(world, sound, count):
    second = linear(2) if sound else nn.Sequential(Rounding(), linear(2))
    return Audit(test=even(count), sources={"theirs": linear(1), "second": second})


# 2. A test image counts once, and only if nothing under test has learnt from it.


@row(r"on 15 test images.* 135 test image\(s\) are copies")
def ten_copies_of_each_image(world, sound, _):
    images, labels = even(150 if sound else 15)
    copies = 150 // len(labels)
    return Audit(test=(images.repeat(copies, 0), labels.repeat(copies)))


@row(r"on 15 test images.* are copies or near-copies", "validation", "jpeg")
def copies_among_the_files(world, sound, kind):
    as_files("images/test", *even(15))
    as_files("images/val", *even(135, 2))
    as_files("images/train", *even(30, 3))
    if sound:
        as_files("images/test", *even(135, 4))
    elif kind == "validation":
        as_files("images/test", *even(135, 2))
    else:
        for quality in range(92, 101):
            as_files("images/test", *even(15), "jpg", quality=quality)
    return Audit().on("images")


@row("All 140 test images are copies or near-copies of training")
def frames_of_the_training_scenes(world, sound, _):
    as_files("images/train", *even(140, 2))
    scenes, labels = even(140, 1 if sound else 2)
    frames = scenes + np.random.default_rng(0).normal(0, 2, scenes.shape)
    as_files("images/test", frames.round().clip(0, 255).astype(np.uint8), labels)
    return Audit().on("images")


NO_ALTERNATIVES = ["--set", "defenses.hardened-light=null", "--set", "defenses.hardened-strong=null"]


def hardening(*more):
    """The words that harden a linear model on one folder with no split."""
    as_files("images", *even(300))
    model = saved(linear(), "mine")
    words = ["audit", "images", "--factory", model["factory"], "--weights", model["weights"], "--harden"]
    short = ["defenses.hardened.epochs=1", "defenses.hardened.augment=false", "escalate=false", "twins=null"]
    return [*words, *Audit(gate=10).options(), *(word for key in short for word in ("--set", key)), *more]


@row(r"The model was trained on \d+ of the \d+ test images")
def an_export_in_another_folder_after_one_more_file(world, sound, _):
    first = command(*hardening(*NO_ALTERNATIVES))
    assert main(["export", "results/images/defenses/hardened", "-o", "out", "--no-onnx"]) == 0
    as_files("images", *even(1, 9))
    words = ["audit", "images", "--file", "out/model.pt2", "--results", "fresh", *Audit(gate=10).options()]
    outcome = command(*words, *([] if sound else ["--test-share", 0.9]), results="fresh/images")
    if sound:
        assert 0 <= outcome.verdict["data"]["images"] - first.verdict["data"]["images"] <= 1
    return outcome


@row(r"hardened, which this model may be, was trained on")
def a_file_with_no_record_and_a_larger_test_share(world, sound, _):
    command(*hardening())
    audit = Audit(gate=10)
    return audit.on(
        "images", "--name", "other", *([] if sound else ["--test-share", 0.6]), results="results/other"
    )


# 3. No class hides behind the others.


@row(r"Some classes have no test image")
def the_first_batch_of_images_that_are_sorted_by_class(world, sound, _):
    return Audit(test=pictures(np.arange(140) % (3 if sound else 1), 1)).by_call()


@row("deployed fails: its worst case [^,]* where each class counts alike")
def a_rare_class_that_falls(world, sound, _):
    labels = np.repeat([0, 1, 2], [185, 185, 30])
    return Audit(linear(bias=(0, 0, 0 if sound else -3)), pictures(labels, 1), epsilon=15, gate=80)


@row(r"Some classes have no test image.* class-2\.")
def a_class_with_no_test_image(world, sound, _):
    as_files("images/train", *even(30, 2))
    as_files("images/test", *pictures(np.arange(140) % (3 if sound else 2), 1))
    return Audit().on("images")


# A refusal under attack is rewarded, and one with no attack is not.


@row("deployed fails: its worst case is")
def a_model_that_is_sure_of_its_mistakes(world, sound, _):
    return Audit(Sharpened(1 if sound else 50), epsilon=22, gate=60, abstains={"abstain_below": 0.8})


@row("deployed fails: with no attack it refuses all or nearly all images of", "all", "nearly-all")
def a_model_that_refuses_everything(world, sound, how):
    below = {"all": 0.99999, "nearly-all": 0.9999}[how]
    return Audit(gate=1, abstains={"abstain_below": 0.6 if sound else below})


@row(r"deployed fails: its worst case is \d+\.\d%")
def a_model_that_refuses_most_images(world, sound, _):
    return Audit(gate=60, abstains={"abstain_below": 0.6 if sound else 0.9994})


@row(r"deployed fails: with no attack it refuses all or nearly all images of 2\.")
def a_model_that_refuses_one_class(world, sound, _):
    return Audit(Reviewing((1.0, 1.0, 1.0 if sound else 99.0)), abstains={"abstain_answer": "needs review"})


class Detector(nn.Module):
    """It refuses an image whose first row has moved far from the grey that it always has."""

    def __init__(self, levels):
        super().__init__()
        self.inner = linear()
        self.levels = levels

    def forward(self, x):
        moved = (255 * x[:, 0, 0] - 128).abs().mean(1, keepdim=True)
        return torch.cat([self.inner(x), 100 * (moved - self.levels)], 1)


@row(r"mpgd-shrunken from theirs .* deployed fails: its worst case is")
def a_detector_that_sees_only_the_full_budget(world, sound, _):
    images, labels = even(140)
    images[:, 0] = 128
    model = Detector(45)
    return Audit(model, (images, labels), epsilon=16 if sound else 60, abstains={"abstain_answer": 3})


# 4. The verdict in view is this run's, and the exit status is the verdict's.


@row("cut short")
def a_truncated_checkpoint_after_a_pass(world, sound, _):
    np.savez("images.npz", x_test=even(140)[0], y_test=even(140)[1])
    model = saved(linear(), "mine")
    words = ["audit", "images.npz", "--factory", model["factory"], "--weights", model["weights"]]
    assert command(*words, *Audit().options()).passed
    weights = Path(model["weights"])
    weights.write_bytes(weights.read_bytes()[: None if sound else 300])
    return command(*words, *Audit().options())


@row("unknown attack")
def a_mistake_in_the_study_after_a_pass(world, sound, _):
    defenses = {"mine": own(ancestor=False)}
    assert study(defenses=defenses).passed
    return study(defenses=defenses, attacks=["mpgd" if sound else "mpdg"])


@row("mine fails: its worst case is")
def a_gate_that_is_given_in_a_config_file(world, sound, _):
    write_study(defenses={"mine": own(ancestor=False)})
    Path("gate.yaml").write_text(f"fail_below: {45 if sound else 90}")
    words = ["run", "images.yaml", "--cores", 1, "--configfile", Path("gate.yaml").resolve()]
    run = launch.start("pubdef.cli", *words, cwd=Path.cwd())
    said = run.communicate()[0]
    return in_view("results/images", run.returncode, said)


@row("mine fails: its worst case is")
def a_gate_that_is_given_as_config(world, sound, _):
    write_study(defenses={"mine": own(ancestor=False)})
    return command("run", "images.yaml", "--config", f"fail_below={45 if sound else 90}")


@row("give a percentage")
def a_gate_that_is_given_as_a_share(world, sound, _):
    return Audit(gate=45 if sound else 0.9)


@row(r"Auditing \d+ test images")
def a_kill_while_a_second_model_is_hardened(world, sound, _):
    words = hardening(*NO_ALTERNATIVES)
    first = command(*words)
    if sound:
        return first
    saved(linear(3), "mine")
    hardened = Path("results/images/defenses/hardened")
    weights = (hardened / "weights.safetensors").read_bytes()
    record = Path("results/images/.pubdef/last-run.json")
    before = record.read_text()
    run = launch.start("pubdef.cli", *words, cwd=Path.cwd())
    while record.read_text() == before and run.poll() is None:
        time.sleep(0.02)
    launch.kill_group(run)
    (earlier,) = Path("results/images/earlier").glob("*/defenses/hardened/weights.safetensors")
    assert not hardened.exists() and earlier.read_bytes() == weights
    return in_view("results/images", run.returncode, run.stdout.read())


TURNS = """
import json, pathlib
from torchvision.transforms.functional import to_tensor

def prepare(picture):
    angle = json.loads(pathlib.Path(__file__).with_name("angle.json").read_text())
    return to_tensor(picture.convert("L").rotate(angle))
"""


@row(r"models/theirs gets \d\d\.\d% of 140 clean images")
def a_preprocessing_whose_file_has_changed(world, sound, _):
    """The images are stored anew, and turned on their side they defeat the source too."""
    Path("own.py").write_text(TURNS)
    Path("angle.json").write_text("0")
    as_files("images", *even(140))
    model = saved(linear(), "mine")
    words = ["audit", "images", "--factory", model["factory"], "--weights", model["weights"]]
    words += ["--preprocess", "own.py:prepare", *Audit().options()]
    assert command(*words).passed
    Path("angle.json").write_text("360" if sound else "90")
    return command(*words)


# 5. We write, move and delete only inside folders that we made.


def untouched(outcome_of):
    """The outcome, once it is known that every file is still where it was."""
    before = {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}
    outcome = outcome_of()
    assert {file: file.read_bytes() for file in before} == before
    return outcome


@row("holds files that PubDef did not make", "report.html", "tables/summary.csv", "paper/.env")
def a_results_folder_with_a_users_file(world, sound, name):
    file = Path("results" if sound else "results/images", name)
    file.parent.mkdir(parents=True)
    file.write_text("mine")
    return untouched(Audit().by_command)


@row("holds files that PubDef did not make")
def results_on_top_of_the_images(world, sound, _):
    as_files("images", *even(140))
    shutil.move("images/class-2", "images/paper")
    results = "results" if sound else "."
    return untouched(lambda: Audit().on("images", "--results", results, results=f"{results}/images"))


@pytest.fixture(autouse=True)
def hub(world, short_search, monkeypatch):
    """The world's backbones are on a hub, as public/NAME."""
    in_process.install(monkeypatch)
    monkeypatch.setattr(downloads, "_snapshot", lambda name, *_: world[0] / name.removeprefix("public/"))
    monkeypatch.setattr(backbones, "_ways_to_use", lambda backbone, *_: [{"timm": backbone.name}])


def outcomes(case, world, sound, variant):
    """By each route that can run the case, in a folder of its own."""
    folder = Path("sound" if sound else "bad")
    folder.mkdir()
    with chdir(folder):
        found = case(world, sound, variant)
        return [found.by_command(), found.by_call()] if isinstance(found, Audit) else [found]


@pytest.mark.parametrize(("case", "variant", "says"), ROWS)
def test_it_fails_and_its_sound_twin_passes(world, case, variant, says):
    for outcome in outcomes(case, world, False, variant):
        assert not outcome.passed and re.search(says, outcome.said), outcome.said
    for outcome in outcomes(case, world, True, variant):
        assert outcome.passed, outcome.said
