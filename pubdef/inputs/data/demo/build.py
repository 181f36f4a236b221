"""Rebuild the shipped subset: `python -m pubdef.inputs.data.demo.build FOLDER_OF_IDX_FILES`."""

import argparse
import lzma
from pathlib import Path

from pubdef.inputs.data.readers.demo import FOLDER, SHARD, SIZES, shard_file
from pubdef.inputs.data.readers.mnist import idx_files, read_idx

# A pixel is best predicted by the one above it, so images go column by column, with the most literal context.
FILTERS = [{"id": lzma.FILTER_LZMA2, "preset": 6 | lzma.PRESET_EXTREME, "lc": 4, "pb": 0}]


def build(source: Path) -> None:
    for split, (images_file, labels_file) in idx_files(source, "fashion-mnist").items():
        images = read_idx(images_file)[: SIZES[split]]
        labels = read_idx(labels_file)[: SIZES[split]]
        (FOLDER / f"{split}-labels.xz").write_bytes(lzma.compress(labels.tobytes()))
        for shard, start in enumerate(range(0, len(images), SHARD)):
            columns = images[start : start + SHARD].transpose(0, 2, 1)
            shard_file(split, shard).write_bytes(lzma.compress(columns.tobytes(), filters=FILTERS))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="such as /usr/share/datasets/fashion-mnist on Debian")
    build(parser.parse_args().source)
