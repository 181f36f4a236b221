"""Large stores of perturbations, whose files hold several blocks each."""

import numpy as np
import pytest
import xarray as xr
import zarr

from pubdef.export import integrity
from pubdef_core import PubDefError, load_attack
from pubdef_core.attacks import writer
from pubdef_core.attacks.request import Request
from pubdef_core.attacks.settings import AttackSpec
from pubdef_core.attacks.writer import DeltaWriter
from pubdef_core.data.layout import STORE_FILES, files_per_unit
from pubdef_core.data.stores import ImageStore
from pubdef_core.threats import Linf
from tests.toys import image_store
from workflow_scripts.generate_attack import generate_attack

ATTACK = AttackSpec.model_validate("pgd").resolved(Linf(8 / 255), 1)
REQUEST = Request(attack=ATTACK, source="a", split="train", seed=0, precision="float32", copies=2, crop=True)
WHOLE = (0, 1)


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """Five blocks, of which the last is short."""
    return image_store(tmp_path_factory.mktemp("packs") / "train.zarr", 2100)


@pytest.fixture
def make(toy, images, tmp_path):
    def store(name="packed.zarr", pack=3, **options):
        generate_attack(
            tmp_path / name, request=REQUEST, model=toy / "a", images=images, pack=pack, **options
        )
        return tmp_path / name

    return store


def files(store):
    return {file.relative_to(store): file.read_bytes() for file in store.rglob("*") if file.is_file()}


def test_packs_hold_the_same_in_fewer_files_for_us_and_for_zarr(make):
    plain = load_attack(make("plain.zarr", pack=None))
    packed = load_attack(make())
    assert (plain.attributes["format_version"], packed.attributes["format_version"]) == (1, 2)
    assert packed.attributes["digest"] == plain.attributes["digest"]
    assert all(np.array_equal(packed.read(block, 1), plain.read(block, 1)) for block in plain.blocks)
    assert integrity.damage(packed.path, packed.attributes) == []
    assert len(list((packed.path / "delta").rglob("*"))) == 2 * 2 + 1
    for name in ("delta", "crop", "l2", "stuck"):
        expected = zarr.open_group(plain.path, mode="r")[name][:]
        assert np.array_equal(zarr.open_group(packed.path, mode="r")[name][:], expected)
        assert np.array_equal(xr.open_zarr(packed.path)[name], expected)


@pytest.mark.parametrize(("pack", "units"), [(None, 10), (1, 10)])
def test_the_plan_counts_about_the_files_that_are_made(make, pack, units):
    made = len(list(make(pack=pack).rglob("*")))
    assert STORE_FILES + units * files_per_unit(pack) == pytest.approx(made, rel=0.2)


def test_shards_make_the_same_store_and_share_its_files(make):
    shards = [make(str(number), shard=(number, 3)) for number in range(3)]
    joined = make("joined.zarr", shards=shards)
    assert files(joined) == files(make())
    assert all(file.stat().st_nlink == 2 for file in joined.glob("delta/c*"))


def test_a_killed_job_goes_on_from_its_last_block(make, images, monkeypatch, tmp_path):
    packs = []

    def die_in_the_second_pack(*arguments, write=writer.write_pack):
        packs.append(arguments)
        if len(packs) == 6:
            raise KeyboardInterrupt
        write(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(writer, "write_pack", die_in_the_second_pack)
        make("killed.zarr")
    left = DeltaWriter(tmp_path / "killed.zarr", REQUEST, ImageStore(images), 3).missing(WHOLE)
    assert left == [(0, 4), *((1, block) for block in range(5))]
    assert files(make("killed.zarr")) == files(make())


@pytest.mark.parametrize(
    "spoil",
    [
        lambda content: b"",
        lambda content: content[:-7],
        lambda content: content[:-48] + b"\xff" * 48,
        lambda content: content[:-48] + bytes(48),
        lambda content: content[:99] + bytes([content[99] ^ 1]) + content[100:],
    ],
    ids=["empty", "cut-short", "index-of-absent-chunks", "index-of-zeros", "flipped-bit"],
)
def test_a_damaged_pack_is_an_error_and_is_made_again(make, spoil):
    store = load_attack(make())
    sound = files(store.path)
    file = store.delta.file(1, 0)
    file.write_bytes(spoil(file.read_bytes()))
    with pytest.raises(PubDefError, match="is damaged"):
        store.read(0, 1)
    assert integrity.damage(store.path, store.attributes)
    assert files(make()) == sound
