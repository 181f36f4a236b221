"""The workflow as a Snakemake user meets it: its graph, its lints, and as a module of their own."""

import re
from graphlib import TopologicalSorter
from itertools import pairwise

import pandas as pd

from pubdef.locations import WORKFLOW
from tests.workflow import launch
from tests.workflow.project import Project

THEIRS = """
import os

configfile: "settings.yaml"

wildcard_constraints:
    source="theirs",

rule everything:
    input: "notes/theirs.txt", "copied.csv"

rule note:
    output: "notes/{source}.txt"
    shell: "pwd > {output}"

rule copy:
    input: "out/tiny/tables/summary.csv"
    output: "copied.csv"
    shell: "cp {input} {output}"

module pubdef:
    snakefile: os.environ["SNAKEFILE"]
    config: config

use rule * from pubdef as pubdef_*
"""


def snakemake(folder, *options):
    arguments = ["-s", WORKFLOW / "Snakefile", *options, "--config", "study=smoke", f"results={folder}"]
    return launch.finish(launch.start("snakemake", *arguments, cwd=folder, stderr=None))


def test_the_rule_graph_is_acyclic_and_is_the_manuals_picture(tmp_path):
    graph = snakemake(tmp_path, "--rulegraph")
    names = dict(re.findall(r'(\d+)\[label = "(\w+)"', graph))
    edges = {(names[first], names[second]) for first, second in re.findall(r"(\d+) -> (\d+)", graph)}
    list(
        TopologicalSorter(
            {rule: [a for a, b in edges if b == rule] for rule in names.values()}
        ).static_order()
    )
    stages = [
        "train_source",
        "attack_training_images",
        "train",
        "score",
        "solve_game",
        "write_page",
    ]
    assert set(pairwise(stages)) <= edges
    picture = (WORKFLOW / "docs/rules.svg").read_text()
    assert set(re.findall(r">(\w+)</text>", picture)) == set(names.values())


def test_snakemake_has_no_lint(tmp_path):
    arguments = ["-s", WORKFLOW / "Snakefile", "--config", "study=smoke", "--lint"]
    assert "in a good condition" in launch.finish(launch.start("snakemake", *arguments, cwd=tmp_path))


def test_it_is_a_module_beside_anothers_rules_and_keys(tmp_path):
    folder = Project.create(tmp_path / "theirs").folder
    (folder / "Snakefile").write_text(THEIRS)
    (folder / "settings.yaml").write_text("{study: tiny.yaml, results: out, samples: [a, b]}")

    def run():
        variables = {"SNAKEFILE": str(WORKFLOW / "Snakefile")}
        return launch.finish(launch.start("snakemake", "--cores", 2, cwd=folder, variables=variables))

    run()
    assert (folder / "notes/theirs.txt").read_text() == f"{folder}\n"
    assert pd.read_csv(folder / "copied.csv")["clean"].item() > 50
    assert not (folder / "out/tiny/.snakemake").exists() and "Nothing to be done" in run()


def test_a_module_over_finished_results_has_nothing_to_do(tmp_path):
    project = Project.create(tmp_path / "theirs")
    launch.run(project.study, project.folder / "out")
    rule = re.search(
        r"```python\n(module pubdef.*?)```", (WORKFLOW / "docs/running.md").read_text(), re.DOTALL
    )[1]
    rule = rule.replace("path/to/pubdef", str(WORKFLOW)).replace("mine", "tiny")
    (project.folder / "Snakefile").write_text(rule)

    def run(*options):
        return launch.finish(launch.start("snakemake", "--cores", 1, *options, cwd=project.folder))

    assert "Nothing to be done" in run("--dry-run", "pubdef_all")
    assert "1 of 1 steps" in run() and float((project.folder / "gap.txt").read_text()) >= 0
