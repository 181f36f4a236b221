"""One attack from one model, a block of images at a time."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from pubdef_core.attacks.external import AttackFunction
from pubdef_core.attacks.perturb import Perturbed, blend, perturb
from pubdef_core.attacks.request import Request
from pubdef_core.attacks.surrogate import Surrogate, no_gradient_error
from pubdef_core.data.layout import block_size
from pubdef_core.devices import Batcher, is_out_of_memory, seeded, to_float
from pubdef_core.errors import PubDefError
from pubdef_core.models.heads import by_fold
from pubdef_core.models.settings import Abstention
from pubdef_core.provenance import derive_seed

Columns = dict[str, np.ndarray]
"""A store's arrays for one block, by name."""


class Attacker:
    """Turns blocks of uint8 images into the arrays of a store.

    `probe` is always the first images, so that every shard and resumed job choose one precision.
    A model with no gradient leaves test images as they are.
    """

    def __init__(
        self,
        model: nn.Module,
        probe: Tensor,
        request: Request,
        *,
        white_box: bool = False,
        abstention: Abstention | None = None,
        function: AttackFunction | None = None,
    ) -> None:
        self.function = function
        self.abstention = abstention
        self.request, self.white_box, self.device = request, white_box, probe.device
        self.source = Surrogate(model, probe, request.precision, request.attack)
        if self.source.no_gradient and request.for_training:
            raise no_gradient_error(f"The source '{request.source}'", self.source.no_gradient)
        self._pieces = Batcher(block_size(probe.shape))

    def _perturb(self, x: Tensor, y: Tensor, parts: Sequence[Tensor], seed: int) -> Perturbed:
        if self.source.no_gradient:
            return Perturbed(x, torch.ones_like(y))
        attack = self.request.attack
        if attack.of:
            return Perturbed(blend(attack, x, parts, seed), torch.zeros_like(y))
        start = parts[0] if parts else None
        try:
            return perturb(
                attack,
                self.source,
                x,
                y,
                seed,
                white_box=self.white_box,
                start=start,
                abstention=self.abstention,
                function=self.function,
            )
        except PubDefError as error:
            # Where one image's pass finds no room, it may be the rest of the block that fills the memory.
            if len(x) > 1 and error.__cause__ and is_out_of_memory(error.__cause__):
                raise MemoryError from error
            raise

    def _piece(self, arrays: Sequence[np.ndarray], seed: int, rows: slice) -> Columns:
        images, labels, *attacked = (array[rows] for array in arrays)
        x, *parts = (to_float(array, self.device) for array in (images, *attacked))
        y = torch.from_numpy(labels).to(self.device)
        meter = self.source.meter
        before = np.array([meter.forward, meter.backward])
        result = self._perturb(x, y, parts, derive_seed(seed, rows.start) if rows.start else seed)
        passes = (np.array([meter.forward, meter.backward]) - before) / len(x)
        delta, threat = (result.images - x) * 255, self.request.attack.threat
        columns = {"stuck": result.stuck, "target": result.target, "clipped": result.clipped}
        if not self.request.for_training:
            with seeded(seed, self.device):
                columns["source_predicted"] = self.source.logits(result.images).argmax(1)
        stored: np.ndarray = (
            (delta.round() if threat.on_grid else delta).cpu().numpy().astype(threat.stored_as)
        )
        made = {"delta": stored, "passes": np.tile(passes, (len(x), 1))}
        return made | {k: v.cpu().numpy() for k, v in columns.items() if v is not None}

    def attack(
        self,
        images: np.ndarray,
        labels: np.ndarray,
        block: int,
        copy: int = 0,
        parts: Sequence[np.ndarray] = (),
    ) -> Columns:
        """A blend combines the attacked images in `parts`, and any other attack goes on from the one part.

        Too large a block is attacked in pieces.
        """
        request, pieces, order = self.request, [], []
        seed = derive_seed(request.seed, request.split, request.source, request.attack.name, copy, block)
        # There is one group of rows, unless a head was fitted on these very images.
        for number, rows in enumerate(by_fold(self.source.members, images)):
            arrays = [array[rows] for array in (images, labels, *parts)]
            own = derive_seed(seed, "fold", number) if number else seed
            pieces += self._pieces.map(partial(self._piece, arrays, own), len(rows))
            order.append(rows)
        back = np.concatenate(order).argsort()
        return {name: np.concatenate([piece[name] for piece in pieces])[back] for name in pieces[0]}
