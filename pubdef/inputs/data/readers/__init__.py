"""One reader for each layout of data. None of them uses the network, though a user's function may."""

from pubdef.inputs.data.dataset import Dataset, MissingDataError
from pubdef.inputs.data.readers.folders import read_folder
from pubdef.inputs.data.readers.function import is_saved_copy, read_saved_copy, with_saved_copy
from pubdef.inputs.data.readers.gtsrb import is_gtsrb, read_gtsrb
from pubdef.inputs.data.readers.named import read_named
from pubdef.inputs.data.readers.npz import read_npz
from pubdef.inputs.data.readers.table import read_labelled
from pubdef.inputs.data.settings import DataSpec


def read_dataset(spec: DataSpec) -> Dataset:
    """Find the data's classes, labels and images, with the reader that fits it."""
    spec = with_saved_copy(spec)
    if spec.function:
        file = spec.function.rpartition(":")[0]
        raise MissingDataError(f"data.function: there is no file {file}. Correct the path.")
    if spec.npz:
        return read_npz(spec.npz, spec)
    if not spec.folder:
        return read_named(spec)
    if spec.labels:
        return read_labelled(spec.folder, spec.labels, spec)
    if is_saved_copy(spec.folder):
        return read_saved_copy(spec.folder, spec)
    if is_gtsrb(spec.folder):
        return read_gtsrb(spec.folder, spec)
    return read_folder(spec.folder, spec)
