"""What a job adds to the bare arithmetic, and what its store weighs.

    python -m benchmarks.jobs --npz DATA/cifar10.npz
    python -m benchmarks.jobs --device cuda --architecture wrn-34-10 --images 20000 --batch-size 512

Each pair runs in turn `--repeats` times, and each side's best time counts. Starting Python is left out.
"""

import argparse
import io
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from PIL import Image

from benchmarks.bench import (
    attack_store,
    colour_images,
    config,
    image_store,
    row,
    timed,
    trained_model,
    use_device,
)
from pubdef.jobs.losses import loss_for
from pubdef.study.requests import Cell
from pubdef_core import devices, load_attack, load_model
from pubdef_core.attacks.surrogate import Surrogate
from pubdef_core.data.stores import ImageStore
from pubdef_core.defenses.loop import Trainer
from pubdef_core.defenses.optimiser import make_optimiser
from pubdef_core.defenses.settings import StoredAttack
from pubdef_core.devices import to_float
from pubdef_core.models.inference import InferenceCopy
from workflow_scripts.score import score

STREAMS = 4


class Bench:
    def __init__(self, root: Path, options: argparse.Namespace) -> None:
        self.root, self.options, self.device = root, options, use_device(options.device)
        images, labels = colour_images(root, options.images, options.npz)
        self.images = image_store(root / "images.zarr", images, labels)
        self.model = trained_model(root / "model", self.images, options.architecture, 1)
        # The stores' content does not affect the cost of reading them, so a small source makes them.
        small = trained_model(root / "small", self.images, "convnet-3", 2)
        self.stores = {
            split: [
                attack_store(root / f"{split}-{n}.zarr", small, self.images, "pgd", 10, split)
                for n in range(STREAMS)
            ]
            for split in ("train", "test")
        }
        self.x, self.y = to_float(images, self.device), torch.from_numpy(labels).to(self.device)

    def compare(self, name: str, ours: Callable[[], object], bare: Callable[[], object]) -> None:
        pairs = [[timed(work, self.device)[0] for work in (ours, bare)] for _ in range(self.options.repeats)]
        best = [min(times) for times in zip(*pairs, strict=True)]
        row(name, *best, best[0] / best[1])

    def attack(self) -> None:
        steps, source = self.options.steps, Surrogate(load_model(self.model), self.x[:8])
        network = source.members[0]

        def job() -> None:
            shutil.rmtree(self.root / "job.zarr", ignore_errors=True)
            attack_store(self.root / "job.zarr", self.model, self.images, "mpgd", steps)

        def passes(rows: slice) -> None:
            x = self.x[rows].clone().requires_grad_()
            torch.autograd.grad(F.cross_entropy(network(x), self.y[rows]), x)

        self.compare(
            f"M-PGD job of {steps} steps",
            job,
            lambda: [source.batcher.map(passes, len(self.x)) for _ in range(steps)],
        )

    def epoch(self) -> None:
        stored_attacks = [
            StoredAttack(source="", attack="", weight=1, store=store) for store in self.stores["train"]
        ]
        recipe = {"method": "pubdef", "batch_size": self.options.batch_size, "learning_rate": 0.01}
        trainer = Trainer(
            loss_for(load_model(self.model), config(self.images, recipe, stored_attacks=stored_attacks)),
            self.device,
        )
        model = load_model(self.model).to(self.device).to(memory_format=torch.channels_last).train()
        optimiser = make_optimiser(model, trainer.recipe)
        x, y = self.x.repeat(2, 1, 1, 1).contiguous(memory_format=torch.channels_last), self.y.repeat(2)
        sizes = [2 * size for size in trainer.feed.sizes]

        def plain() -> None:
            for images, labels in zip(x.split(sizes), y.split(sizes), strict=True):
                optimiser.zero_grad()
                with devices.autocast(self.device, trainer.dtype):
                    loss = F.cross_entropy(model(images), labels)
                loss.backward()
                optimiser.step()

        room, trainer.feed.room = trainer.feed.room, 0
        self.compare("PubDef epoch, streamed", lambda: trainer.epoch(0), plain)
        if room:
            trainer.feed.room = room
            self.compare("PubDef epoch, resident", lambda: trainer.epoch(0), plain)

    def scoring(self) -> None:
        cells = [Cell(source="", attack="", store=store) for store in self.stores["test"]]
        network = InferenceCopy(load_model(self.model), self.x[:1], torch.float32)

        def job() -> None:
            shutil.rmtree(self.root / "kept", ignore_errors=True)
            score(
                self.root / "scores.zarr",
                model=self.model,
                images=self.images,
                cells=cells,
                seed=0,
                kept=self.root / "kept",
            )

        def bare() -> None:
            with devices.exact_float32():
                for _ in range(STREAMS + 1):
                    network.logits(self.x)

        self.compare(f"Scoring {STREAMS + 1} cells", job, bare)

    def storage(self) -> None:
        block = image_store(
            self.root / "block.zarr", ImageStore(self.images).read(0), self.y[:500].cpu().numpy()
        )
        for method, steps in (("pgd", 10), ("pgd", 100), ("mpgd", 10), ("apgd-ce", 10)):
            path, png = (
                attack_store(self.root / f"{method}-{steps}.zarr", self.model, block, method, steps),
                io.BytesIO(),
            )
            for image in load_attack(path):
                Image.fromarray(image.transpose(1, 2, 0)).save(png, "PNG")
            stored = sum(file.stat().st_size for file in path.rglob("*") if file.is_file())
            row(
                f"kB of {method}, {steps} steps, against PNG",
                stored / 1e3,
                png.tell() / 1e3,
                stored / png.tell(),
            )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=["attack", "epoch", "scoring", "storage"])
    parser.add_argument("--npz", type=Path, help="CIFAR-10; without it, the demo's images")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--architecture", default="resnet20")
    parser.add_argument("--images", type=int, default=1000)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), options)
        row("Work", "Ours", "Bare", "Ratio")
        for part in options.parts:
            getattr(bench, part)()


if __name__ == "__main__":
    main()
