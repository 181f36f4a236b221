import numpy as np
import pytest
from safetensors.numpy import save_file

from pubdef.inputs.models.card import WEIGHTS
from pubdef.report.papers.zhou_spread import weight_spread
from pubdef_core.errors import PubDefError


def pool(folder, layers):
    """Save one model for each index along the arrays' first axis."""
    members = [folder / str(n) for n in range(len(next(iter(layers.values()))))]
    for n, member in enumerate(members):
        member.mkdir(parents=True)
        save_file({key: values[n].astype(np.float32) for key, values in layers.items()}, member / WEIGHTS)
    return members


def test_planted_gaussians(tmp_path):
    noise = np.random.default_rng(0).normal(size=(600, 2, 2))
    independent = 5 + 0.1 * noise[:, 0]
    correlated = noise[:, 1] @ np.linalg.cholesky([[1, 0.9], [0.9, 1]]).T
    table = weight_spread(pool(tmp_path, {"fc.weight": np.stack([independent, correlated], 1)}))
    assert list(table["log_determinant"]) == pytest.approx([np.log(0.01), np.log(1 - 0.81) / 2], abs=0.15)
    assert list(table["entropy"]) == pytest.approx(
        np.log(2 * np.pi * np.e * np.array([0.01, 1])) / 2, abs=0.1
    )


def test_more_weights_than_models(tmp_path):
    filters = np.random.default_rng(0).normal(size=(5, 3, 200, 3, 3)) * np.reshape([1, 0.1, 0], (3, 1, 1, 1))
    layers = {"10.weight": filters, "2.weight": filters[:, :1], "2.bias": np.ones((5, 1))}
    table = weight_spread(pool(tmp_path, layers | {"3.weight": np.ones((5, 4))}))
    nodes = [["2", 0, 1800], ["10", 0, 1800], ["10", 1, 1800], ["10", 2, 1800]]
    assert table[["layer", "node", "weights"]].to_numpy().tolist() == nodes
    # Each of the M − 1 nonzero eigenvalues is near σ²d/(M − 1).
    assert list(table["log_determinant"][1:]) == pytest.approx([np.log(450), np.log(4.5), -np.inf], abs=0.1)
    assert table["entropy"][1] - table["entropy"][2] == pytest.approx(np.log(10), abs=0.05)


def test_refusals(tmp_path):
    small, large = (pool(tmp_path / str(d), {"weight": np.ones((2, 3, d))}) for d in (2, 3))
    (large[1] / WEIGHTS).write_bytes(b"cut")
    cases = {"2 models": [], "architecture": large[:1], "has no": [tmp_path], "damaged": large[1:]}
    for message, others in cases.items():
        with pytest.raises(PubDefError, match=message):
            weight_spread([small[0], *others])
