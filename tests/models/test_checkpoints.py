import argparse
import sys
from pathlib import Path
from types import ModuleType
from unittest.mock import patch

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from pubdef.inputs.models.checkpoints import collecting_notes, load_state, read_state
from pubdef_core.errors import PubDefError


def network(outputs=2):
    return nn.Sequential(nn.Linear(3, outputs), nn.BatchNorm1d(outputs))


def prefixed(state, prefix):
    return {prefix + key: value for key, value in state.items()}


def save_as_from_cuda(state, file):
    with patch("torch.serialization.location_tag", return_value="cuda:0"):
        torch.save(state, file)


SAVERS = {
    "safetensors": save_file,
    "bare": torch.save,
    "cuda": save_as_from_cuda,
    "legacy": lambda s, f: torch.save(s, f, _use_new_zipfile_serialization=False),
    "parallel": lambda s, f: torch.save({"state_dict": prefixed(s, "module._orig_mod.")}, f),
    "lightning": lambda s, f: torch.save({"state_dict": prefixed(s, "model."), "epoch": 1}, f),
    "with a loss": lambda s, f: torch.save(prefixed(s, "model.") | {"loss.weight": torch.ones(2)}, f),
    "bare with a loss": lambda s, f: torch.save(s | {"loss.weight": torch.ones(2)}, f),
    "extras": lambda s, f: torch.save({"net": s, "args": argparse.Namespace(a=1), "best": np.float64(1)}, f),
}


@pytest.mark.parametrize("save", SAVERS.values(), ids=SAVERS)
def test_formats(save, tmp_path):
    saved, loaded, file = network(), network(), tmp_path / "weights"
    save(saved.state_dict(), file)
    load_state(loaded, read_state(file), file)
    torch.testing.assert_close(loaded.state_dict(), saved.state_dict())
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(PubDefError, match="cut short"):
        read_state(file)


def test_keys_must_match_in_full():
    state = network(5).state_dict() | {"extra": torch.zeros(1)}
    del state["0.bias"]
    with pytest.raises(
        PubDefError, match=r"1 missing \(0.bias\); 1 unexpected \(extra\); 5 of another shape"
    ):
        load_state(network(), state, Path("weights.pt"))


def test_a_deeper_networks_checkpoint_is_refused():
    with pytest.raises(PubDefError, match="2 unexpected"):
        load_state(network(), network().append(nn.Linear(2, 2)).state_dict(), Path("weights.pt"))


@pytest.mark.parametrize("nested", [True, False])
def test_a_choice_between_sets_of_weights_is_told_and_can_be_made(tmp_path, nested):
    raw, average, loaded, file = network().state_dict(), network().state_dict(), network(), tmp_path / "w.pt"
    flat = prefixed(raw, "state_dict.") | prefixed(average, "state_dict_ema.")
    torch.save({"state_dict": raw, "state_dict_ema": average} if nested else flat, file)
    with collecting_notes() as notes:
        load_state(loaded, read_state(file), file)
        torch.testing.assert_close(loaded.state_dict(), raw)
        load_state(loaded, read_state(file, entry="state_dict_ema"), file)
        torch.testing.assert_close(loaded.state_dict(), average)
    assert len(notes) == 1 and "(state_dict, state_dict_ema), and 'state_dict' was taken" in notes[0]
    with pytest.raises(PubDefError, match="no weights under 'teacher'"):
        read_state(file, entry="teacher")


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("trusted", [False, True])
@pytest.mark.parametrize(
    "compile", [torch.jit.script, lambda model: torch.jit.trace(model, torch.rand(2, 3))]
)
def test_torchscript_as_weights(tmp_path, compile, trusted):
    saved, loaded, file = network().eval(), network(), tmp_path / "model.pt"
    compile(saved).save(file)
    load_state(loaded, read_state(file, trusted), file)
    torch.testing.assert_close(loaded.state_dict(), saved.state_dict())


def test_code_runs_only_when_trusted(tmp_path):
    marker, file = tmp_path / "ran", tmp_path / "weights.pt"

    class Toucher:
        def __reduce__(self):
            return Path.touch, (marker,)

    torch.save({"state_dict": network().state_dict(), "extra": Toucher()}, file)
    with pytest.raises(PubDefError, match="trust_pickle"):
        read_state(file)
    assert not marker.exists()
    assert "0.weight" in read_state(file, trust_pickle=True) and marker.exists()


def test_a_learning_curve_beside_the_weights_needs_no_trust(tmp_path, monkeypatch):
    """As in the checkpoints of adam-dziedzic/bandlimited-cnns."""
    home = "cnns.nnlib.robustness.pni.code.utils_.utils"
    for module in (home, "cnns"):
        monkeypatch.setitem(sys.modules, module, ModuleType(module))
    sys.modules[home].RecorderMeter = recorder = type("RecorderMeter", (), {"__module__": home})
    curves = recorder()
    curves.losses = np.zeros((3, 2), np.float32)
    torch.save({"state_dict": {"weight": torch.ones(2)}, "recorder": curves}, tmp_path / "a.pth.tar")
    assert read_state(tmp_path / "a.pth.tar")["weight"].tolist() == [1, 1]
