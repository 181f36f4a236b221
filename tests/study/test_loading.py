"""From a file's bytes to a study: syntax, limits, paths and `extends`."""

import pytest

from pubdef.study.loading import MAX_BYTES, find_study, load_study
from pubdef_core import PubDefError
from pubdef_core.attacks.methods import PAPER_ATTACKS

LEAST = """\
data: {name: cifar10}
sources:
  a: {timm: resnet18}
defenses:
  plain: {method: standard}
"""


@pytest.fixture
def load(tmp_path):
    def load(content, name="study.yaml"):
        (file := tmp_path / name).parent.mkdir(exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_study(file)

    return load


def test_three_keys_make_a_study(load):
    study = load(LEAST)
    assert (study.seed, study.epsilon, study.steps) == (0, 8 / 255, 20)
    assert tuple(attack.name for attack in study.attacks) == PAPER_ATTACKS
    assert study.groups() == {"normal": ["a"]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(load, encoding):
    assert load(f"title: Café\n{LEAST}".replace("\n", "\r\n").encode(encoding)).title == "Café"


@pytest.mark.parametrize("typed", ["1/4", "1 / 4", "0.25", "25e-2", "'0.25'"])
def test_numbers_and_fractions(load, typed):
    assert load(f"{LEAST}epsilon: {typed}").epsilon == 0.25


def test_text_that_looks_like_a_number_or_a_date_stays_as_typed(load):
    names = ["00010", "7", "0x1F", "1:30", "2024-01-02", "2024-13-45"]
    study = load(LEAST.replace("name: cifar10", f"folder: x, classes: [{', '.join(names)}]"))
    assert study.data.classes == names


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (f"{LEAST}seed: 1\nseed: 2", "line 7: the key 'seed' appears twice"),
        (f"{LEAST}  plain: {{method: pubdef}}", "line 6: the key 'plain' appears twice"),
        (LEAST.replace("  a:", "\ta:"), "line 3: .* Indent with spaces"),
        (f"seed:\N{NO-BREAK SPACE}1\n{LEAST}", "no-break spaces"),
        (f"{LEAST}---\nseed: 1", "expected a single document"),
        (f"{LEAST}seed: !!float many", "line 6: this value does not fit its tag"),
        (f"{LEAST}seed: !!python/name:os.sep", "line 6: could not determine a constructor"),
        (f"title: Café\n{LEAST}".encode("latin-1"), "Save it as UTF-8"),
        ("", "must be a mapping"),
        ("- data", "must be a mapping"),
    ],
)
def test_bad_syntax_names_its_place(load, content, words):
    with pytest.raises(PubDefError, match=rf"study\.yaml.*{words}"):
        load(content)


def test_a_merged_key_may_be_overridden_and_merged_again(load):
    study = load(
        "data: {name: cifar10}\n"
        "sources:\n"
        "  a: {train: &short {epochs: 1, batch_size: 8}}\n"
        "  b: {train: &long {<<: *short, epochs: 9}}\n"
        "training: {<<: *long}\n"
        "defenses: {plain: {method: standard}}\n"
    )
    assert (study.defenses["plain"].epochs, study.defenses["plain"].batch_size) == (9, 8)


def test_the_limit_on_bytes(load):
    assert load(LEAST.ljust(MAX_BYTES, "#")) == load(LEAST)
    with pytest.raises(PubDefError, match="limit of 256 KiB"):
        load(LEAST.ljust(MAX_BYTES + 1, "#"))


def doubling(template):
    """Nine short lines that stand for a billion values."""
    lines = (f"k{n + 1}: &k{n + 1} " + template % ", ".join([f"*k{n}"] * 10) for n in range(9))
    return "k0: &k0 {a: 1}\n" + "\n".join(lines)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        pytest.param(doubling("[%s]"), "50,000 values", id="aliases"),
        pytest.param(doubling("{<<: [%s]}"), "50,000 values|20 levels", id="merges"),
        pytest.param("title: &self [*self]", "20 levels", id="a circle"),
        pytest.param("title: " + "[" * 21 + "]" * 21, "20 levels", id="deep"),
        pytest.param("title:\n" + "- " * 5000, "20 levels", id="deeper than the stack"),
    ],
)
def test_the_limits_on_values_and_depth(load, content, words):
    with pytest.raises(PubDefError, match=words):
        load(content)


def test_paths_start_at_the_file_that_holds_them(load, tmp_path):
    load(
        "data: {npz: images.npz}\n"
        "sources:\n"
        "  a: {factory: 'nets.py:build', weights: ../a.pt}\n"
        "  b: {factory: 'package.nets:build', weights: 'https://example.org/b.pt'}\n"
        "defenses: {plain: {method: standard}}\n",
        "base/study.yaml",
    )
    study = load("extends: base/study.yaml\nsources: {c: {architecture: mlp, weights: c.pt}}")
    a, b, c = study.sources.values()
    assert study.data.npz == tmp_path / "base/images.npz"
    assert (a.factory, a.weights) == (f"{tmp_path}/base/nets.py:build", f"{tmp_path}/a.pt")
    assert (b.factory, b.weights) == ("package.nets:build", "https://example.org/b.pt")
    assert c.weights == f"{tmp_path}/c.pt"


def test_extends_merges_mappings_replaces_lists_and_removes_nulls(load):
    study = load(
        "extends: smoke\nattacks: [ti]\ngame: null\ntraining: {epochs: 7}\n"
        "defenses: {undefended: null, adversarial: {stride: 2}, new: {method: trs}}"
    )
    assert [attack.name for attack in study.attacks] == ["ti"] and study.game is None
    assert list(study.defenses) == ["adversarial", "pubdef", "new"]
    adversarial = study.defenses["adversarial"]
    assert (adversarial.stride, adversarial.attack_steps, adversarial.epochs) == (2, 1, 7)


def test_replace_drops_what_the_parent_had(load):
    study = load("extends: smoke\ndefenses: {replace: true, only: {method: standard}}")
    assert list(study.defenses) == ["only"]


def test_other_images_take_the_parents_place_and_keep_its_sizes(load):
    data = load("extends: smoke\ndata: {npz: mine.npz}").data
    assert (data.name, data.npz.name, data.test_size) == (None, "mine.npz", 60)


def test_a_circle_of_extends(load, tmp_path):
    (tmp_path / "other.yaml").write_text("extends: study.yaml")
    with pytest.raises(PubDefError, match="extends itself"):
        load("extends: other.yaml")


def test_a_study_is_found_by_name_or_by_path(tmp_path):
    (tmp_path / "demo.yaml").touch()
    assert find_study("demo.yaml", tmp_path) == tmp_path / "demo.yaml" != find_study("demo", tmp_path)
    with pytest.raises(PubDefError, match="Did you mean 'cifar10'"):
        find_study("cifar1", tmp_path)
    with pytest.raises(PubDefError, match="no study file"):
        find_study("catalogue", tmp_path)


def test_a_catalogue_entry_yields_to_the_studys_own_keys(load):
    study = load(
        "data: {name: cifar10}\n"
        "sources: {a: {catalogue: cifar10/resnet20, group: l2}}\n"
        "defenses: {same: {method: pretrained, model: {catalogue: cifar10/resnet20}}}"
    )
    assert study.sources["a"].group == "l2" and study.sources["a"].model() == study.defenses["same"].model


def test_training_reaches_every_defense_and_no_source(load):
    study = load(
        "data: {name: cifar10}\n"
        "sources: {a: {train: {}, group: l2}}\n"
        "training: {epochs: 3, init: a}\n"
        "game: [a]\n"
        "defenses:\n"
        "  own: {method: standard, epochs: 5}\n"
        "  fresh: {method: standard, architecture: mlp}\n"
        "  pool: {method: pool}\n"
    )
    own, fresh, pool = study.defenses.values()
    recipes = (own, fresh, pool.member, study.game.defender, source := study.sources["a"].train)
    assert [recipe.epochs for recipe in recipes] == [5, 3, 3, 3, 20]
    assert [recipe.init for recipe in recipes] == ["a", None, "a", "a", None]
    assert (source.method, source.norm) == ("adversarial", "l2")
