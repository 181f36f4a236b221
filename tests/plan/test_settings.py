"""Which settings an edit to a study changes. Snakemake reruns those jobs, and what follows them."""

from fnmatch import fnmatch
from pathlib import Path

import pytest

from pubdef.study.code_identity import code_identity
from pubdef.study.defenses import Training
from pubdef.study.identity import resolved
from pubdef_core import PubDefError


def settings(plan):
    """Each output, and what its rule takes from the study."""
    jobs = plan.needed_for([Path("tables/summary.csv")])
    found = {str(path): [job.recipe(), job.reads] for path, job in jobs.items()}
    return {"tables" if name == "tables/summary.csv" else name: value for name, value in found.items()}


def changed(before, plan):
    return {output for output, value in settings(plan).items() if before.get(output) != value}


SCORES = "predictions/test/*"
# fmt: off
EDITS = {
    "# A comment": (),
    "device: cpu": (),
    "steps: 20\nepsilon: 8/255\ntraining: {epochs: 20}\nattacks: [PGD, {method: mpgd, restarts: 1}]": (),
    "training: {gpus: 2}": (),
    "ablations: {repeats: 9}\nqueries: {images: 5}": (),
    "title: New": ("tables",),
    "sources: {a: {accuracy: 90}}": ("checks/models/a",),
    "attacks: [pgd, mpgd, ti]": ("attacks/test/*/ti.zarr", SCORES, "tables"),
    "attacks: [pgd, {method: mpgd, steps: 3}]": ("attacks/test/*/mpgd.zarr",),
    "sources: {d: {timm: vgg11}}": ("*models/d", "attacks/test/d/*", SCORES, "tables"),
    "sources: {b: {timm: vgg11}}": ("models/b", "tables"),
    "sources: {b: {skip: [MPGD]}}": (SCORES,),
    "defenses: {new: {method: trs}}": ("defenses/new", "predictions/test/new.zarr", "tables"),
    "defenses: {pubdef: {loss: all}}": ("defenses/pubdef",),
    "defenses: {pubdef: {against: [a, c]}}": (),
    "training_attacks: {copies: 2}": ("attacks/train/*",),
    "steps: 5": ("attacks/test/*", "attacks/validation/*"),
    "epsilon: 4/255": ("models/c", "attacks/*", "tables"),
    "data: {test_size: 50}": ("data/test.zarr",),
    "data: {train_size: 50}": ("data/train.zarr",),
    "seed: 1": ("models/c", "attacks/*", "defenses/*", SCORES),
}
# fmt: on


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_changes_just_what_depends_on_it(planned, edit):
    before, after = settings(planned()), planned(edit)
    expected = [{output for output in settings(after) if fnmatch(output, p)} for p in EDITS[edit]]
    assert all(expected) and changed(before, after) == set().union(*expected)


def test_the_settings_hold_the_defaults_so_that_a_changed_one_reruns(planned):
    found = settings(planned())
    defaults = {key: value for key, value in resolved(Training()).items() if key != "cutmix"}
    assert found["defenses/pubdef"][0][0]["course"]["recipe"].items() >= defaults.items()
    attack = found["attacks/test/a/pgd.zarr"][0][0]["request"]["attack"]
    assert attack.items() >= {"restarts": 1, "steps": 20}.items()


@pytest.mark.parametrize(
    "keys", ["timm: null, factory: '{}.py:build'", "weights: {}.py"], ids=["factory", "weights"]
)
def test_a_users_file_counts_by_its_content(planned, tmp_path, keys):
    def recipe(name, content):
        (tmp_path / f"{name}.py").write_text(content)
        return settings(planned(f"sources: {{a: {{{keys.format(name)}}}}}"))["models/a"]

    assert recipe("first", "one") == recipe("moved", "one") != recipe("edited", "two")


@pytest.mark.parametrize("keys", ["timm: {}", "timm: null, huggingface: {}"])
def test_a_hubs_saved_folder_counts_by_its_content(planned, tmp_path, keys):
    def recipe(name, content):
        (tmp_path / name).mkdir()
        (tmp_path / name / "model.safetensors").write_text(content)
        return settings(planned(f"sources: {{a: {{{keys.format(tmp_path / name)}}}}}"))["models/a"]

    assert recipe("first", "one") == recipe("moved", "one") != recipe("edited", "two")


@pytest.mark.parametrize("keys", ["timm: null, factory: 'typo.py:build'", "weights: typo.pt"])
def test_a_missing_file_is_known_before_any_job(planned, keys):
    (problem,) = planned(f"sources: {{a: {{{keys}}}}}").missing
    assert "typo" in problem and "no such file" in problem
    assert not planned("sources: {a: {weights: 'https://example.org/a.pt'}}").missing


def test_one_more_tuned_value_trains_one_more_candidate(planned):
    before = settings(planned("defenses: {plain: {tune: {epochs: [1, 2]}}}"))
    after = planned("defenses: {plain: {tune: {epochs: [3, 1, 2]}}}")
    (new,) = [output for output in changed(before, after) if output.startswith("parts/")]
    assert after.jobs[Path(new)]["config"].recipe.epochs == 3


@pytest.mark.parametrize(
    ("key", "new"),
    [("method: pool, size", ["member-2"]), ("method: pubdef, rounds", ["round-3", "round-3-response"])],
)
def test_one_more_member_or_round_keeps_the_earlier_ones(planned, key, new):
    before = settings(planned(f"defenses: {{x: {{{key}: 2}}}}"))
    outputs = changed(before, planned(f"defenses: {{x: {{{key}: 3}}}}"))
    assert sorted(Path(output).name for output in outputs if output.startswith("parts/")) == new


IDEAS = "def attack():\n    return 'step'\n\n\ndef loss():\n    return 'mean'\n"
OWN = """\
attacks: [pgd, {function: "ideas.py:attack"}]
defenses: {mine: {method: custom, loss: "ideas.py:loss"}}
"""


@pytest.mark.parametrize(
    ("word", "outputs"),
    [("step", {f"attacks/test/{source}/attack.zarr" for source in "abc"}), ("mean", {"defenses/mine"})],
)
def test_an_attack_and_a_loss_in_one_file_rerun_apart(planned, tmp_path, word, outputs):
    (tmp_path / "ideas.py").write_text(IDEAS)
    before = settings(planned(OWN))
    (tmp_path / "ideas.py").write_text(IDEAS.replace(word, "edited"))
    code_identity.cache_clear()
    assert changed(before, planned(OWN)) == outputs


NETS = "def small():\n    return 'narrow'\n\n\ndef large():\n    return 'wide'\n"
ON_OWN_NETWORKS = """\
training: {architecture: "nets.py:small"}
sources: {c: {architecture: "nets.py:large"}}
defenses: {plain: {tune: {architecture: ["nets.py:large", mlp]}}}
"""


def test_an_edited_architecture_retrains_just_the_models_that_have_it(planned, tmp_path):
    assert "'architecture' names" in planned(ON_OWN_NETWORKS).missing[0]
    (tmp_path / "nets.py").write_text(NETS)
    code_identity.cache_clear()
    plan = planned(ON_OWN_NETWORKS)
    before = settings(plan)
    assert not plan.missing and not any(job["init"] for job in plan.made_by("train").values())

    (tmp_path / "nets.py").write_text(NETS.replace("wide", "wider"))
    code_identity.cache_clear()
    source, candidate = sorted(changed(before, planned(ON_OWN_NETWORKS)))
    assert source == "models/c" and fnmatch(candidate, "parts/defenses/plain/candidate-*")


def test_an_own_architecture_is_not_for_loading_weights(planned):
    with pytest.raises(PubDefError, match="or 'factory' to be loaded"):
        planned("sources: {d: {architecture: 'nets.py:small', weights: small.pt}}")
