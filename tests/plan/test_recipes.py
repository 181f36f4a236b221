"""Which jobs an edit to a study reruns."""

from fnmatch import fnmatch

import pytest

from pubdef_core.plan import jobs

SCORES, PAGE = "predictions/test/*", ("tables", "report.html")
AFTER_SCORES = ("tables/game", *PAGE)


def recipes(plan):
    return {job.output: (job.rule, job.recipe) for job in plan.needed(plan.targets["all"])}


def rerun(before, plan):
    """The jobs that are new or have another recipe, and all that read their outputs."""
    stale = {output for output, recipe in recipes(plan).items() if before.get(output) != recipe}
    while more := {
        job.output
        for job in plan.needed(plan.targets["all"])
        if job.output not in stale and stale & {plan.makers.get(path, path) for path in job.inputs}
    }:
        stale |= more
    return stale


def matching(plan, patterns):
    found = [{output for output in recipes(plan) if fnmatch(output, pattern)} for pattern in patterns]
    assert all(found)
    return set().union(*found)


PUBDEF = ("defenses/pubdef", "predictions/test/pubdef.zarr", *AFTER_SCORES)
# fmt: off
EDITS = {
    "# A comment": (),
    "device: cpu": (),
    "steps: 20\nepsilon: 8/255\ntraining: {epochs: 20}\nattacks: [PGD, {method: mpgd, restarts: 1}]": (),
    "training: {gpus: 2}": (),
    "ablations: {repeats: 9}\nqueries: {images: 5}": (),
    "title: New": PAGE,
    "sources: {a: {accuracy: 90}}": ("checks/models/a", *PAGE),
    "attacks: [pgd, mpgd, ti]": ("attacks/test/*/ti.zarr", SCORES, *AFTER_SCORES),
    "attacks: [pgd, {method: mpgd, steps: 3}]": ("attacks/test/*/mpgd.zarr", SCORES, *AFTER_SCORES),
    "sources: {d: {timm: vgg11}}": ("*models/d", "attacks/test/d/*", SCORES, *AFTER_SCORES),
    "sources: {b: {timm: vgg11}}": ("*models/b", "attacks/test/b/*", SCORES, *AFTER_SCORES),
    "sources: {b: {skip: [MPGD]}}": (SCORES, *AFTER_SCORES),
    "defenses: {new: {method: trs}}": ("defenses/new", "predictions/test/new.zarr", *AFTER_SCORES),
    "defenses: {pubdef: {loss: all}}": PUBDEF,
    "defenses: {pubdef: {against: [a, c]}}": (),
    "training_attacks: {copies: 2}": ("attacks/train/*", *PUBDEF),
    "steps: 5": ("attacks/test/*", "attacks/validation/*", SCORES, *PUBDEF),
    "epsilon: 4/255": ("*models/c", "attacks/*", SCORES, *PUBDEF),
    "data: {test_size: 50}": ("data/test.zarr", "checks/*", "attacks/test/*", SCORES, *AFTER_SCORES),
    "data: {train_size: 50}": ("data/train.zarr", "attacks/train/*", "defenses/*", SCORES, *AFTER_SCORES),
    "seed: 1": ("*models/c", "attacks/*", "defenses/*", SCORES, *AFTER_SCORES),
}
# fmt: on


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_reruns_just_what_depends_on_it(planned, edit):
    before, after = recipes(planned()), planned(edit)
    assert rerun(before, after) == matching(after, EDITS[edit])


def test_a_revision_reruns_its_rule(planned, monkeypatch):
    before = recipes(planned())
    monkeypatch.setitem(jobs.REVISIONS, "score", jobs.REVISIONS.get("score", 1) + 1)
    assert rerun(before, after := planned()) == matching(after, (SCORES, *AFTER_SCORES))


@pytest.mark.parametrize(
    "keys", ["timm: null, factory: '{}.py:build'", "weights: {}.py"], ids=["factory", "weights"]
)
def test_a_users_file_counts_by_its_content(planned, tmp_path, keys):
    def recipe(name, content):
        (tmp_path / f"{name}.py").write_text(content)
        return planned(f"sources: {{a: {{{keys.format(name)}}}}}").jobs["models/a"].recipe

    assert recipe("first", "one") == recipe("moved", "one") != recipe("edited", "two")


@pytest.mark.parametrize("keys", ["timm: {}", "timm: null, huggingface: {}"])
def test_a_hubs_saved_folder_counts_by_its_content(planned, tmp_path, keys):
    def recipe(name, content):
        (tmp_path / name).mkdir()
        (tmp_path / name / "model.safetensors").write_text(content)
        return planned(f"sources: {{a: {{{keys.format(tmp_path / name)}}}}}").jobs["models/a"].recipe

    assert recipe("first", "one") == recipe("moved", "one") != recipe("edited", "two")


@pytest.mark.parametrize("keys", ["timm: null, factory: 'typo.py:build'", "weights: typo.pt"])
def test_a_missing_file_is_known_before_any_job(planned, keys):
    (problem,) = planned(f"sources: {{a: {{{keys}}}}}").missing
    assert "typo" in problem and "no such file" in problem
    assert not planned("sources: {a: {weights: 'https://example.org/a.pt'}}").missing


def test_one_more_tuned_value_trains_one_more_candidate(planned):
    before = recipes(planned("defenses: {plain: {tune: {epochs: [1, 2]}}}"))
    after = planned("defenses: {plain: {tune: {epochs: [3, 1, 2]}}}")
    trained = [after.jobs[output] for output in rerun(before, after) if after.jobs[output].rule == "train"]
    assert [job.arguments["course"].recipe.epochs for job in trained] == [3]


@pytest.mark.parametrize(
    ("key", "rule", "new"),
    [
        ("method: pool, size", "train", "parts/defenses/x/member-2"),
        ("method: pubdef, rounds", "retrain", "parts/defenses/x/round-3"),
    ],
)
def test_one_more_member_or_round_keeps_the_earlier_ones(planned, key, rule, new):
    before, after = (
        recipes(planned(f"defenses: {{x: {{{key}: 2}}}}")),
        planned(f"defenses: {{x: {{{key}: 3}}}}"),
    )
    training = {output for output in rerun(before, after) if after.jobs[output].rule in ("train", "retrain")}
    assert training == {new} and after.jobs[new].rule == rule
