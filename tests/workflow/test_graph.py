"""The workflow as a Snakemake user meets it: its graph, its lints, and as a module of their own."""

import re
from graphlib import TopologicalSorter
from itertools import pairwise

import pandas as pd

from pubdef_core.cli.run import FAMILIES
from pubdef_core.locations import WORKFLOW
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
        "train_defense",
        "score_defense",
        "solve_game",
        "write_page",
    ]
    assert set(pairwise(stages)) <= edges
    picture = (WORKFLOW / "docs/rules.svg").read_text()
    assert set(re.findall(r">(\w+)</text>", picture)) == set(names.values())


def test_the_families_hold_their_rules():
    rules = re.findall(
        r"rule (?:\w+ as )?(\w+)(?: with)?:",
        "".join(f.read_text() for f in WORKFLOW.glob("rules/*")),
    )
    for family, members in FAMILIES.items():
        assert set(members.split()) == {rule for rule in rules if rule.startswith(family.split("_")[0] + "_")}


def test_snakemake_has_no_lint_but_those_that_are_meant(tmp_path):
    """Jobs run in Snakemake's own environment, a script must know its rule's name to see it forced, and a
    question stands beside the rules that ask it."""
    arguments = ["-s", WORKFLOW / "Snakefile", "--config", "study=smoke", "--lint"]
    output = launch.finish(launch.start("snakemake", *arguments, cwd=tmp_path), status=1)
    assert set(re.findall(r"\* (.+):\n", output)) == {
        "Mixed rules and functions in same snakefile.",
        "Specify a conda environment or container for each rule.",
        "Shell command directly uses variable rule from outside of the rule",
    }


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
