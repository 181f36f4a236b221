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
    """Attacks blocks of uint8 images, and returns the arrays that a store keeps of each.

    `probe` decides the precision. Always pass the first images, so that a resumed run chooses the same one.
    A model with no gradient leaves test images as they are, and is refused for training images.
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
        self.request = request
        self.white_box = white_box
        self.device = probe.device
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
        start = next(iter(parts), None)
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
        """Attack some `rows` of the `arrays`, which are the images, their labels and any parts."""
        images, labels, *attacked = (array[rows] for array in arrays)
        x = to_float(images, self.device)
        y = torch.from_numpy(labels).to(self.device)
        parts = [to_float(part, self.device) for part in attacked]
        piece_seed = derive_seed(seed, rows.start) if rows.start else seed

        meter = self.source.meter
        before = np.array([meter.forward, meter.backward])
        result = self._perturb(x, y, parts, piece_seed)
        passes = (np.array([meter.forward, meter.backward]) - before) / len(x)

        threat = self.request.attack.threat
        delta = (result.images - x) * 255
        if threat.on_grid:
            delta = delta.round()
        per_image = {"stuck": result.stuck, "target": result.target, "clipped": result.clipped}
        if not self.request.for_training:
            with seeded(seed, self.device):
                per_image["source_predicted"] = self.source.logits(result.images).argmax(1)
        columns: Columns = {"delta": delta.cpu().numpy().astype(threat.stored_as)}
        columns["passes"] = np.tile(passes, (len(x), 1))
        return columns | {
            name: values.cpu().numpy() for name, values in per_image.items() if values is not None
        }

    def attack(
        self,
        images: np.ndarray,
        labels: np.ndarray,
        block: int,
        copy: int = 0,
        parts: Sequence[np.ndarray] = (),
    ) -> Columns:
        """Attack one copy of one block, in pieces if it does not fit in memory.

        `parts` are these images under other attacks. A blend combines them, and a longer run resumes one.
        """
        request = self.request
        seed = derive_seed(request.seed, request.split, request.source, request.attack.name, copy, block)
        pieces = []
        order = []
        # There is one group of rows, unless a head was fitted on these very images.
        for number, rows in enumerate(by_fold(self.source.members, images)):
            arrays = [array[rows] for array in (images, labels, *parts)]
            fold_seed = derive_seed(seed, "fold", number) if number else seed
            pieces += self._pieces.map(partial(self._piece, arrays, fold_seed), len(rows))
            order.append(rows)
        restored = np.concatenate(order).argsort()
        return {name: np.concatenate([piece[name] for piece in pieces])[restored] for name in pieces[0]}
