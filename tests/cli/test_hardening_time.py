"""The estimate that an audit prints where it advises --harden."""

import re

import numpy as np
import pytest

from pubdef.audit.backbones import Sources
from pubdef.audit.recipe import HARDENING_IMAGES, audit_study
from pubdef.cli import init, timing
from pubdef.cli.hardening_time import hardening_time
from pubdef.report.console import HARDEN, VERDICT
from pubdef_core.files import write_json


@pytest.fixture
def estimate(tmp_path, monkeypatch):
    """Plans an audit of random images, and runs nothing. A pass through any network takes `seconds`."""

    def after(advice, seconds=0.1, **sizes):
        monkeypatch.setattr(timing.Timing, "_measure", lambda self, network: seconds)
        rng = np.random.default_rng(0)
        arrays = {}
        for split, size in sizes.items():
            arrays[f"x_{split}"] = rng.integers(256, size=(size, 8, 8, 3), dtype=np.uint8)
            arrays[f"y_{split}"] = np.arange(size) % 2
        np.savez(tmp_path / "images.npz", **arrays)
        picked = Sources(ancestor={"timm": "resnet18.a1_in1k", "adapt": "head"}, verified=True)
        study = {"data": {"npz": tmp_path / "images.npz"}, "device": "cpu"}
        study |= audit_study(picked, {"factory": "nets:build"}, training_images=sizes.get("train", 0))
        file = tmp_path / "images/images.yaml"
        plan = init.planned(study, file).plan
        if advice:
            write_json(file.parent / VERDICT, {"advice": advice})
        return hardening_time(study, plan, file)

    return after


def minutes_in(sentences):
    return [int(number) for number in re.findall(r"\d+", sentences)]


def test_it_gives_the_training_and_then_the_whole_run(estimate):
    words = estimate(HARDEN, train=600, test=60)
    assert words.startswith("On one core, --harden trains for about")
    training, total = minutes_in(words)
    assert HARDENING_IMAGES * 0.1 / 60 < training < total
    slower, _ = minutes_in(estimate(HARDEN, seconds=0.2, train=600, test=60))
    assert slower == pytest.approx(2 * training, abs=1)


def test_images_that_are_not_split_get_the_training_alone(estimate):
    words = estimate(HARDEN, test=100)
    assert len(minutes_in(words)) == 1 and "several times as long" in words


@pytest.mark.parametrize(("advice", "images"), [(None, 100), ("Keep the weights private.", 100), (HARDEN, 2)])
def test_there_is_none_unless_hardening_is_advised_and_possible(estimate, advice, images):
    assert estimate(advice, test=images) is None
