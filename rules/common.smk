# A *question* is a function from a rule's wildcards to what the study says of that job.

import atexit
import json
import os
import re
import sys
import time
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path

from pubdef_core.disk import no_room
from pubdef_core.errors import PubDefError, suggest
from pubdef_core.papers.targets import NAMES as PAPER_TARGETS
from pubdef_core.papers.targets import Papers
from pubdef_core.plan import attacks, data, definitions, models, race
from pubdef_core.plan.definitions import Cost
from pubdef_core.plan.queries import queries
from pubdef_core.plan.results import TABLES, Game, naming, results
from pubdef_core.report.console import closing_words
from pubdef_core.running.workflow import Run
from pubdef_core.study.identity import paths_in, resolved

STARTED = time.time()
IMPORTED = bool(__name__)  # A module is read in a namespace of its name.


@contextmanager
def plain_errors():
    """A user's mistake gets its message and nothing else. Snakemake would wrap any exception in a trace."""
    try:
        yield
    except (PubDefError, OSError) as error:
        print(f"Error: {no_room(error, 'the results') or error}", file=sys.stderr, flush=True)
        os._exit(2)


with plain_errors():
    RUN = Run(config, imported=IMPORTED)
    PLAN, OUT = RUN.plan, RUN.prefix
    with naming(RUN.file):
        RESULTS, QUERIES, PAPERS = results(PLAN), queries(PLAN), Papers(PLAN)


if not IMPORTED:
    os.chdir(RUN.results)  # Under --directory, Snakemake ignores the line below.

    workdir: RUN.results


with plain_errors():
    RECORDS = RUN.inspect()


wildcard_constraints:
    source="[^/]+",
    defense="[^/]+",
    attack="[^/]+",


def defined(table, *patterns):
    """The question that looks a job's output up in `table`. The first pattern that has its wildcards counts."""

    def question(wildcards):
        values = dict(wildcards.items())
        pattern = next(p for p in patterns if set(re.findall(r"{(\w+)}", p)) <= set(values))
        if (path := Path(pattern.format(**values))) not in table:
            near = [str(known) for known in table if known.parent == path.parent]
            raise PubDefError(f"The study has no {path}. {suggest(path, near[:50])}")
        return table[path]

    return question


def ask(question, wildcards, field):
    with plain_errors():
        return attrgetter(field)(question(wildcards))


def files(question, *fields):
    """An input function: the artifacts that these fields name."""
    return lambda wildcards: [OUT / p for p in paths_in([ask(question, wildcards, f) for f in fields])]


def file(question, field):
    return lambda wildcards: OUT / ask(question, wildcards, field)


def setting(question, field):
    """A parameter, with its defaults filled in. Snakemake reruns the job when it changes."""
    return lambda wildcards: json.dumps({field: resolved(ask(question, wildcards, field))})


def study_digest(wildcards):
    """A parameter of whatever shows figures. See `withdraw_reports`."""
    return json.dumps({"study": RUN.context.study})


def job(stem=None, **located):
    """The parameter that names the job's files for its script. `located` questions answer with what decides
    no result, such as where a user's own files lie."""

    def facts(wildcards, input, output, resources):
        def inside(paths):
            return os.path.relpath(paths, OUT) if isinstance(paths, str) else list(map(inside, paths))

        values = {
            "results": str(OUT),
            "output": stem.format(**wildcards) if stem else inside(output[0]),
            "names": [os.path.relpath(path) for path in output],
            "inputs": {name: inside(paths) for name, paths in input.items()},
            "located": {name: resolved(ask(question, wildcards, name)) for name, question in located.items()},
            "devices": resources.devices,
        }
        return json.dumps({"job": values})

    return facts


def cost_of(question, wildcards):
    with plain_errors():
        return getattr(question(wildcards), "cost", Cost())


def cores(question):
    return lambda wildcards: RUN.resources.threads(cost_of(question, wildcards))


def needs(question):
    """gpu, mem_mb and runtime for a cluster, and the estimates that `pubdef plan` adds up."""

    def resource(name):
        return lambda wildcards, attempt: RUN.resources.asked(cost_of(question, wildcards), attempt)[name]

    return {name: resource(name) for name in RUN.resources.asked(Cost(), 1)}


def script(name):
    """The script reads the rule's parameters, a line each. They can be longer than an argument may be."""
    call = f'"$PUBDEF_PYTHON" -P "$PUBDEF_SCRIPTS/{name}.py"'
    return " ".join(["printf '%s\\n' {params:q} |", call, "{rule:q} 2>&1 | tee {log:q}"])


def either(names):
    return "|".join(map(re.escape, dict.fromkeys(names))) or "(?!)"


def having(kind, pattern="(.+)"):
    """A wildcard constraint: of the models that are defined so and fit `pattern`, the part in its brackets."""
    found = (
        re.fullmatch(pattern, str(path)) for path, entry in PLAN.models.items() if isinstance(entry, kind)
    )
    return either(match[1] for match in found if match)


SOURCE, DEFENSE, PART = "models/(.+)", "defenses/(.+)", "((?!models/|defenses/).+)"
model = defined(PLAN.models, "models/{source}", "defenses/{defense}", "{model}")


def study_results(wildcards):
    return RESULTS
