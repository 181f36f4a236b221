"""Tells whether one network was fine-tuned from another, by correlating their weights. Keys do not matter."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from pubdef_core.models.classifier import SingleModel
from pubdef_core.models.inference import InferenceCopy

Matrices = dict[str, list[Tensor]]
"""The first rows of each weight matrix, by its shape as `ROWSxCOLUMNS`."""
ROWS = 32
LEAST_COLUMNS = 64
"""Shorter rows correlate by chance."""
COMPARED = 16
"""About how many of a backbone's layers are compared."""
RELATED = 0.3
"""Networks that were trained apart stay below a likeness of 0.1."""
CERTAIN = 0.8


def _parts(tensor: Tensor, transposes: bool) -> Iterator[Tensor]:
    """The matrices in a weight. Attention's three projections count apart, since some libraries fuse them."""
    whole = tensor.detach().dequantize().cpu().float().flatten(1)
    orientations = [whole]
    if transposes and tensor.ndim == 2:
        orientations.append(whole.T)
    for matrix in orientations:
        if len(matrix) == 3 * matrix.shape[1]:
            yield from matrix.chunk(3)
        else:
            yield matrix


def matrices(tensors: Iterable[Tensor], *, transposes: bool = False) -> Matrices:
    """The first rows of each linear or convolutional weight, centred and scaled to length 1.

    With `transposes`, linear weights count both ways round, since ONNX may store them transposed.
    """
    found: Matrices = defaultdict(list)
    for tensor in tensors:
        if tensor.ndim not in (2, 4):
            continue
        for part in _parts(tensor, transposes):
            height, width = part.shape
            if width >= LEAST_COLUMNS:
                rows = part[:ROWS] - part[:ROWS].mean(1, keepdim=True)
                found[f"{height}x{width}"].append(F.normalize(rows, eps=1e-30))
    return dict(found)


def of_module(model: nn.Module) -> Matrices:
    """The matrices of a module, including those that frozen TorchScript keeps as constants in its graph."""
    values = list(model.state_dict().values())
    for part in model.modules():
        if isinstance(part, torch.jit.ScriptModule) and hasattr(part, "forward"):
            with suppress(RuntimeError):  # A part that was never called has no graph.
                graph: Any = part.graph
                values += [node.output().toIValue() for node in graph.findAllNodes("prim::Constant")]
    return matrices(value for value in values if isinstance(value, Tensor))


def of_onnx(file: Path) -> Matrices:
    import onnx

    graph = onnx.load(file).graph
    constants = [
        attribute.t for node in graph.node for attribute in node.attribute if attribute.HasField("t")
    ]
    weights = (
        onnx.numpy_helper.to_array(t) for t in (*graph.initializer, *constants) if len(t.dims) in (2, 4)
    )
    return matrices((torch.from_numpy(array.astype("float32")) for array in weights), transposes=True)


def of_files(files: Sequence[Path]) -> Matrices:
    def tensors() -> Iterator[Tensor]:
        for file in files:
            if file.suffix == ".safetensors":
                yield from load_file(file).values()
            else:
                yield from torch.load(file, "cpu", weights_only=True).values()

    return matrices(tensors())


class _Convolutions(TorchDispatchMode):
    """Records the size of each convolution's input, even in programs that have no layers to hook."""

    def __init__(self) -> None:
        super().__init__()
        self.sizes: list[torch.Size] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if re.search(r"convolution|conv2d", str(func)) and args[0].ndim == 4:
            self.sizes.append(args[0].shape[-2:])
        return func(*args, **kwargs or {})


def input_size(model: nn.Module, example: Tensor) -> tuple[int, int] | None:
    """The height and width that reach the model's first convolution, after any resizing of its own."""
    copy = InferenceCopy(model, example, torch.float32, rewrite=False)
    with _Convolutions() as seen:
        copy.logits(example)
    if not seen.sizes and isinstance(model, SingleModel):
        seen.sizes.append(model.preprocess(example).shape[-2:])
    if not seen.sizes:
        return None
    height, width = seen.sizes[0]
    return height, width


def onnx_input_size(file: Path) -> tuple[int, int] | None:
    """The height and width that reach an ONNX graph's first convolution, if its shapes are fixed."""
    import onnx

    graph = onnx.shape_inference.infer_shapes(onnx.load(file, load_external_data=False), data_prop=True).graph
    first = next((node.input[0] for node in graph.node if "Conv" in node.op_type), None)
    for value in (*graph.input, *graph.value_info):
        sides = [side.dim_value for side in value.type.tensor_type.shape.dim][2:]
        if value.name == first and len(sides) == 2 and all(sides):
            return sides[0], sides[1]
    return None


def _correlation(matrix: Tensor, other: Tensor) -> float:
    """The mean absolute correlation of matching rows. Folding batch norm or quantising hardly changes it."""
    return float((matrix * other).sum(1).abs().mean())


def without(model: Matrices, backbone: Matrices) -> Matrices:
    """The model's layers that do not come from the backbone, such as those of an ensemble's other members."""
    rest: Matrices = {}
    for shape, layers in model.items():
        rest[shape] = []
        for layer in layers:
            if all(_correlation(layer, other) <= RELATED for other in backbone.get(shape, ())):
                rest[shape].append(layer)
    return rest


def likeness(backbone: Matrices, model: Matrices) -> float:
    """The median, over the backbone's layers, of the correlation with the model's most similar layer."""
    layers = [(shape, matrix) for shape, same in backbone.items() for matrix in same]
    if not layers:
        return 0.0
    return median(
        max((_correlation(matrix, other) for other in model.get(shape, ())), default=0.0)
        for shape, matrix in layers[:: max(1, len(layers) // COMPARED)]
    )
