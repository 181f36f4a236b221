from pathlib import Path

import pandas as pd
import pytest
import yaml

from pubdef.locations import STUDIES, WORKFLOW
from pubdef.plan.papers.targets import Papers
from pubdef.plan.papers.zhou import TARGETS
from pubdef.plan.results import plan_file
from pubdef.report.published import published
from pubdef_core.errors import PubDefError
from tests.workflow import launch


def study(folder, **leaks):
    file = folder / "tiny.yaml"
    pool = {"method": "pool", "size": 3, "member": {"method": "standard", "architecture": "mlp"}}
    values = {"extends": "smoke", "defenses": {"pool": pool}, "leaks": {"pool": "pool", **leaks}}
    file.write_text(yaml.safe_dump(values))
    return file


@pytest.mark.parametrize("dataset", ["mnist", "cifar10", "gtsrb"])
def test_ready_studies_have_the_papers_columns(dataset):
    plan = plan_file(STUDIES / f"{dataset}-pool.yaml")
    papers = Papers(plan)
    assert papers.folders("zhou") == [Path("paper", name) for name in TARGETS]
    for name in TARGETS[:4]:
        cells = plan.jobs[papers.results[name].arguments["scores"]["pool"]]["cells"]
        assert {cell.attack for cell in cells} == set(published(name.replace("_", "-"), dataset)["column"])
        for cell in cells:
            store = plan.jobs[cell.store]
            assert store["model"] == Path("parts/defenses/random-pool", cell.source)
            assert (store["request"].attack.target is None) == name.endswith("untargeted")


def test_the_benchmark_asks_for_the_l2_tables_with_the_papers_recipe():
    plan = plan_file(Path(__file__).parents[2] / "benchmarks/studies/mnist-pool.yaml")
    assert {"zhou_linf_targeted", "zhou_ensembles"} <= Papers(plan).unavailable.keys()
    members = plan.jobs[Path("defenses/random-pool")]["models"]
    full_size = plan_file(STUDIES / "mnist-pool.yaml")
    recipe = full_size.jobs[members[0]]["config"].recipe
    assert [plan.jobs[member]["config"].recipe for member in members] == [recipe] * 10
    assert (recipe.epochs, recipe.validate_every, recipe.mean, recipe.std) == (50, 50, 0.5, 1)


def test_a_study_without_leaks_says_so():
    unavailable = Papers(plan_file(STUDIES / "smoke.yaml")).unavailable
    assert all("no 'leaks' section" in unavailable[name] for name in TARGETS)


def test_sub_ensembles_differ_and_are_seeded():
    def drawn():
        Papers(plan := plan_file(STUDIES / "mnist-pool.yaml"))
        return [frozenset(plan.jobs[Path(f"parts/leaks/ensemble-{r}")]["models"]) for r in range(10)]

    ensembles = drawn()
    assert ensembles == drawn() and len(set(ensembles)) == 10 and {len(e) for e in ensembles} == {10}


@pytest.mark.parametrize(
    ("leaks", "message"),
    [
        ({"pool": "pol"}, "leaks.pool.*Did you mean 'pool'"),
        ({"retrained": "undefended"}, "leaks.retrained.*is one model"),
        ({"sizes": [2, 4]}, "leaks.sizes.*only 3"),
        ({"ensemble_size": 4}, "leaks.ensemble_size.*only 3"),
        ({"sizes": [2], "repeats": 3}, "leaks.repeats.*has 2"),
        ({"confidences": [5, 5.0]}, "leaks.confidences.*twice"),
    ],
)
def test_mistakes_name_their_key(tmp_path, leaks, message):
    with pytest.raises(PubDefError, match=message):
        Papers(plan_file(study(tmp_path, **leaks)))


def test_a_tiny_run(tmp_path):
    cw = {"steps": 150, "searches": 7, "step_size": 0.1}
    file = study(
        tmp_path, repeats=1, images=20, confidences=[0], cw=cw, epsilons=[0.3], pgd_steps=10, ensemble_size=2
    )
    targets = ["zhou_l2_targeted", "zhou_linf_untargeted", "zhou_ensembles"]
    command = ["snakemake", *targets, "-s", WORKFLOW / "Snakefile", "--cores", "1"]
    settings = ["--config", f"study={file}", f"results={tmp_path}", "device=cpu"]
    launch.finish(launch.start(*command, *settings, cwd=tmp_path))

    def means(name, column):
        frame = pd.read_csv(tmp_path / f"tiny/paper/{name}.csv")
        return frame[frame["column"] == column].set_index("row")["mean"]

    l2 = means("zhou_l2_targeted/table", "confidence-0")
    assert l2["success"] == 100 and l2["static"] == 0 and l2["distortion"] > 0
    assert l2["random-model-3"] == pytest.approx(l2["random-model-3-unleaked"] * 2 / 3)
    assert l2["random-model-3-unleaked"] > 20
    linf = means("zhou_linf_untargeted/table", "epsilon-0.3")
    assert linf[["static", "random-weight", "random-model-3-all-leaked"]].max() <= 5 < 40 < linf["baseline"]
    for aim in ("targeted", "untargeted"):
        ensembles = means(f"zhou_ensembles/{aim}", "confidence-0")
        assert ensembles["ensemble-success"] == 100 and ensembles["static-ensemble"] == 0
