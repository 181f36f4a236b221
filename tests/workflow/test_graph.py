"""The workflow as a Snakemake user meets it: its graph, its lints, and as a module of their own."""

import json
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


def snakemake(folder, *options, status=0):
    arguments = ["-s", WORKFLOW / "Snakefile", *options, "--config", "study=smoke", f"results={folder}"]
    return launch.finish(launch.start("snakemake", *arguments, cwd=folder, stderr=None), status)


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


def test_the_families_hold_their_rules(tmp_path):
    rules = re.findall(
        r"rule (?:\w+ as )?(\w+)(?: with)?:",
        "".join(map(str, (f.read_text() for f in WORKFLOW.glob("rules/*")))),
    )
    for family, members in FAMILIES.items():
        assert set(members.split()) == {rule for rule in rules if rule.startswith(family.split("_")[0] + "_")}


def test_snakemakes_lints_ask_only_for_a_conda_environment(tmp_path):
    """Jobs run in the environment that Snakemake does."""
    lints = json.loads(snakemake(tmp_path, "--lint", "json", status=1))
    titles = {lint["title"] for entry in lints["rules"] + lints["snakefiles"] for lint in entry["lints"]}
    assert all("conda environment" in title for title in titles), titles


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
