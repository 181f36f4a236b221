"""The accuracy that ensembles leave for the passes that they spend, by which the search's rungs are chosen.

    python -m benchmarks.ladder RESULTS hardened ancestor-robust-small+ancestor-robust-large --steps 20 30 50

Run it on a development task. Each further number of steps goes on from the run before.
"""

import argparse
from pathlib import Path

import torch

from benchmarks.bench import row
from pubdef_core import load_model
from pubdef_core.attacks.methods import ESCALATED
from pubdef_core.attacks.perturb import perturb
from pubdef_core.attacks.settings import AttackSpec
from pubdef_core.attacks.surrogate import Surrogate
from pubdef_core.data.stores import ImageStore
from pubdef_core.devices import job_device
from pubdef_core.models.ensemble import Ensemble
from pubdef_core.models.settings import Policy
from pubdef_core.threats import Linf

EPSILON = 8 / 255


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("results", type=Path)
    parser.add_argument("defense")
    parser.add_argument("ensembles", nargs="+")
    parser.add_argument("--attack", default=ESCALATED)
    parser.add_argument("--steps", type=int, nargs="+", default=[20])
    parser.add_argument("--mean-logits", action="store_true", help="ask every member at each step")
    options = parser.parse_args()

    device = job_device()
    store = ImageStore(options.results / "data/test.zarr")
    x = torch.from_numpy(store.images.read_all()).to(device) / 255
    y = torch.from_numpy(store.labels).to(device)
    target = load_model(options.results / "defenses" / options.defense).to(device).requires_grad_(False)
    keys = {"name": options.attack, "alternate": not options.mean_logits}

    row("Sources", "Passes", "Accuracy")
    for names in options.ensembles:
        members = [load_model(options.results / "models" / name) for name in names.split("+")]
        model = Ensemble(members, Policy(rule="mean-logits")).to(device)
        attacked = None
        passes = 0
        for seed, steps in enumerate(options.steps):
            attack = AttackSpec.model_validate(keys | {"steps": steps}).resolved(Linf(EPSILON), steps)
            source = Surrogate(model, x, attack=attack)
            attacked = perturb(attack, source, x, y, seed, start=attacked).images
            passes += steps * source.copies
            row(names, passes, 100 * float((target(attacked).argmax(1) == y).float().mean()))


if __name__ == "__main__":
    main()
