"""How the options of an audit become keys, how errors name them, and who holds the results folder."""

import ast
import re
from argparse import ArgumentParser
from pathlib import Path
from types import SimpleNamespace

import pytest
from filelock import FileLock

import pubdef.inputs
from pubdef.audit import make_study
from pubdef.cli import audit_options
from pubdef.cli.claim import Claim
from pubdef.cli.key_options import OPTION_OF, as_options
from pubdef.run.results_folder import PRIVATE, take_keys_at_fault
from pubdef.run.workers import Worker
from pubdef_core.errors import PubDefError
from pubdef_core.validation import KeyProblem


def parser():
    made = ArgumentParser()
    audit_options.add_arguments(made)
    return made


def study_with(monkeypatch, maker, *words):
    monkeypatch.setattr(make_study, "make_study", maker)
    return audit_options.study(None, parser().parse_args(["images", "--timm", "resnet18", *words]))


def test_set_changes_one_entry_though_two_share_their_keys(monkeypatch):
    shared = {"epochs": 1}
    keys = {"defenses": {"a": shared, "b": shared}}
    study = study_with(monkeypatch, lambda _: keys, "--set", "defenses.a.epochs=20", "--set", "x.y=[1]")
    assert study == {"defenses": {"a": {"epochs": 20}, "b": {"epochs": 1}}, "x": {"y": [1]}}


@pytest.mark.parametrize(
    ("assignment", "words"), [("steps", "KEY=VALUE"), ("steps=[", "KEY=VALUE"), ("seed.x=1", "has no keys")]
)
def test_a_wrong_set_is_explained(monkeypatch, assignment, words):
    with pytest.raises(PubDefError, match=words):
        study_with(monkeypatch, lambda _: {"seed": 0}, "--set", assignment)


@pytest.mark.parametrize(
    ("error", "ending"),
    [
        (
            PubDefError("Wrong.", keys=["classes", "data.classes", "ancestor"]),
            "Wrong. This command takes classes as --model-classes and data.classes as --classes.",
        ),
        (KeyProblem("defenses.deployed.model.std", "Wrong."), "Wrong. This command takes std as --std."),
        (PubDefError("There is no 'mean.png' in my.channels."), "my.channels."),
    ],
)
def test_an_error_names_the_options_of_its_own_keys(monkeypatch, error, ending):
    def fail(_):
        raise PubDefError(f"timm: resnet18: {error}") from error

    with pytest.raises(PubDefError) as raised:
        study_with(monkeypatch, fail)
    assert str(raised.value).endswith(ending)


def test_every_option_that_an_error_names_exists():
    assert set(OPTION_OF.values()) <= set(re.findall(r"--[\w-]+", parser().format_help()))


def texts_in(node):
    return [
        part.value for part in ast.walk(node) if isinstance(part, ast.Constant) and type(part.value) is str
    ]


def test_an_error_about_the_inputs_carries_each_key_that_it_spells():
    spelled_and_carried = []
    for file in Path(pubdef.inputs.__file__).parent.rglob("*.py"):
        for call in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(call, ast.Call) and ast.unparse(call.func) == "PubDefError":
                words = re.findall(r"data\.\w+|(?<=')\w+(?=[':])", " ".join(texts_in(call.args[0])))
                carried = {key for keyword in call.keywords for key in texts_in(keyword)}
                spelled_and_carried += [
                    (file.name, word, word in carried) for word in words if word in OPTION_OF
                ]
    assert spelled_and_carried
    assert [(file, key) for file, key, is_carried in spelled_and_carried if not is_carried] == []


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (PubDefError("Wrong.", keys=["accuracy"]), "This command takes accuracy as --accuracy."),
        (OSError(), None),
    ],
)
def test_a_failed_job_leaves_its_keys_for_the_command(error, words, tmp_path, monkeypatch):
    def fail():
        raise error

    monkeypatch.chdir(tmp_path)
    assert Worker._status(SimpleNamespace(_make=fail, output="checks/defenses/deployed")) == 1
    assert as_options(take_keys_at_fault(tmp_path)) == words
    assert take_keys_at_fault(tmp_path) == []


def is_locked(results):
    try:
        with FileLock(results / PRIVATE / "command.lock", timeout=0):
            return False
    except TimeoutError:
        return True


def test_a_claim_locks_an_old_folder_at_once_and_makes_no_new_one_before_it_must(tmp_path):
    results = tmp_path / "study"
    with Claim(results) as claim:
        assert not results.exists()
        claim.take()
        claim.take()
        assert is_locked(results)
    assert not is_locked(results)
    with Claim(results):
        assert is_locked(results)
