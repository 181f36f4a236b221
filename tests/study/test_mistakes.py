"""A mistake in a study gets one line that names its key, before any job is planned to run."""

import pytest

from pubdef.plan.results import plan_file
from pubdef_core import PubDefError

# fmt: off
MISTAKES = [
    ("epsilom: 0.1", "unknown key 'epsilom'", "Did you mean 'epsilon'?"),
    ("epsilon: 8", "epsilon:", "write 8/255"),
    ("epsilon: 0.001", "epsilon:", "less than one grey level"),
    ("attacks: [{method: pgd, epsilon: 0.001}]", "attacks[0].epsilon:", "less than one grey level"),
    ("epsilon: 8/0", "epsilon:", "a fraction such as 8/255"),
    ("epsilon: yes", "epsilon:", "give a number"),
    ("epsilon: .nan", "epsilon:", "finite"),
    ("steps: 0", "steps:", "greater than or equal to 1"),
    ("seed: 010", "seed:", "not '010'"),
    ("paper: cifar-10", "paper:", "Did you mean 'cifar10'?"),
    ("data: null", "the key 'data' is missing", ""),
    ("data: cifar10", "data:", "should be a mapping"),
    ("data: {name: cifar1}", "data.name:", "Did you mean 'cifar10'?"),
    ("data: {image_size: [32]}", "data.image_size:", "too few values"),
    ("data: {image_size: 1025}", "data:", "at most 1024"),
    ("data: {npz: ~no-such-user/a.npz}", "data.npz:", "not a usable path"),
    ("data: {folder: x, classes: [cat, no]}", "data.classes[1]:", "Put it in quotes"),
    ("data: {folder: x, classes: [a, b]}\nattacks: [apgd-dlr]", "attacks:", "at least 3 classes"),
    ("data: {folder: x, labels: x.csv, train_size: null, validation_size: null, public_size: null}",
     "sources.normal-a.train:", "test images only"),
    ("sources: {../up: {timm: a}}", "sources:", "'../up' cannot name a folder"),
    ("sources: {a.partial: {timm: a}}", "sources:", "cannot name a folder"),
    ("sources: {no: {timm: a}}", "sources:", "Put it in quotes"),
    ("sources: {Normal-A: {timm: a}}", "sources:", "named twice"),
    ("sources: {x: resnet18}", "sources.x:", "a source is a mapping"),
    ("sources: {x: {timm: a, clip: b}}", "sources.x:", "found timm, clip"),
    ("sources: {x: {timm: a, mean: [0.5]}}", "sources.x:", "together"),
    ("sources: {x: {timm: a, mean: [0, 0], std: [1, 1]}}", "sources.x:", "one value each, or three"),
    ("sources: {x: {timm: a, group: Linf}}", "sources.x.group:", "Did you mean 'linf'?"),
    ("sources: {x: {timm: a, skip: [nah]}}", "sources.x.skip:", "Did you mean 'na'?"),
    ("sources: {x: {catalogue: cifar10/resnet2}}", "sources.x:", "Did you mean 'cifar10/resnet20'?"),
    ("sources: {x: {ensemble: [x, normal-a]}}", "sources.x:", "depends on itself"),
    ("sources: {x: {train: {method: pubdef}}}", "sources.x.train:", "cannot make a source"),
    ("attacks: []", "attacks:", "too few values"),
    ("attacks: [pgd, mpdg]", "attacks[1]:", "Did you mean 'mpgd'?"),
    ("attacks: [pgd, {method: pgd, steps: 5}]", "attacks:", "'pgd' is named twice"),
    ("attacks: [{method: pgd, confidence: 5}]", "attacks[0]:", "belong to the method 'cw'"),
    ("attacks: [{method: pgd, sources: [linf-b]}]", "attacks.pgd.sources:", "Did you mean 'linf-a'?"),
    ("attacks: [noise-mixed]", "attacks.noise-mixed:", "'noise' uses no label"),
    ("attacks: [{name: a, method: blend, of: {a: 1}}]", "attacks.a:", "depends on itself"),
    ("training: {epoch: 3}", "training:", "Did you mean 'epochs'?"),
    ("training: {batch_size: 0}", "training.batch_size:", "not 0"),
    ("defenses: {x: {method: pubdev}}", "defenses.x:", "Did you mean 'pubdef'?"),
    ("defenses: {x: {method: standard, loss: all}}", "defenses.x:", "unknown key 'loss'"),
    ("defenses: {x: {method: trs, radius: [0.1]}}", "defenses.x.radius:", "too few values"),
    ("defenses: {x: {method: pool, member: {method: pool}}}", "defenses.x.member.method:", "trains nothing"),
    ("defenses: {x: {method: pool, of: pubdf}}", "defenses.x.of:", "not among the defenses"),
    ("defenses: {x: {method: pool, of: x}}", "defenses.x:", "depends on itself"),
    ("defenses: {x: {method: pool, of: pubdef, size: 2}}", "defenses.x.size:", "only 1"),
    ("defenses: {pubdef: {architecture: resnet-18}}", "defenses.pubdef.architecture:", "'resnet18'?"),
    ("defenses: {pubdef: {against: normal-a}}", "defenses.pubdef.against:", "list"),
    ("defenses: {pubdef: {against: [linf]}}", "defenses.pubdef.against:", "Did you mean 'linf-a'?"),
    ("defenses: {pubdef: {init: undefend}}", "defenses.pubdef.init:", "Did you mean 'undefended'?"),
    ("defenses: {pubdef: {tune: {epoch: [1]}}}", "defenses.pubdef.tune:", "Did you mean 'epochs'?"),
    ("defenses: {pubdef: {tune: {epochs: [1, 0]}}}", "defenses.pubdef.tune.epochs:", "not 0"),
    ("defenses: {pubdef: {tune: {rounds: [1, 2]}}}", "defenses.pubdef.tune.rounds:", "cannot be tuned"),
    ("defenses: {pubdef: {init: undefended}, undefended: {init: pubdef}}",
     "defenses.undefended:", "defenses.undefended → defenses.pubdef"),
    ("game: [normal-c]", "game:", "not among the sources"),
]
# fmt: on


@pytest.mark.parametrize(("typed", "key", "words"), MISTAKES, ids=[typed for typed, *_ in MISTAKES])
def test_a_mistake_names_its_key(tmp_path, typed, key, words):
    (file := tmp_path / "study.yaml").write_text(f"extends: smoke\n{typed}")
    with pytest.raises(PubDefError) as error:
        plan_file(file)
    message = str(error.value)
    assert message.startswith(f"{file}: {key}") and words in message and "\n" not in message
