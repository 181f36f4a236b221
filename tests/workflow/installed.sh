#!/usr/bin/env bash
# Installs PubDef from a wheel and from a git URL, and runs the smoke study outside the checkout.
#
# Usage: bash tests/workflow/installed.sh VENV, where VENV lends the dependencies. The wheel is built from
# the working tree, and the git URL gives the last commit.
set -euo pipefail

python=$(cd "${1:?Name a virtual environment that holds the dependencies.}" && pwd)/bin/python
checkout=$(cd "$(dirname "$0")/../.." && pwd)
dependencies=$("$python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH

# install NAME REQUIREMENT
install() {
    "$python" -m venv --without-pip "$1"
    "$python" -m pip --python "$1/bin/python" install --quiet --no-deps "$2"
    # Python does not follow the .pth files of a folder added this way, so the checkout stays out of sight.
    echo "$dependencies" >"$("$1/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/lent.pth"
    "$1/bin/python" - "$checkout" <<'PYTHON'
import sys
from pathlib import Path

import pubdef_core
from pubdef.locations import WORKFLOW

assert sys.argv[1] not in sys.path, "The checkout can be imported."
for path in (Path(pubdef_core.__file__), WORKFLOW):
    assert path.is_relative_to(sys.prefix), f"{path} is not the installed copy."
PYTHON
}

"$python" -m build --outdir dist "$checkout" >build.log 2>&1 || { cat build.log; exit 1; }
install wheel dist/*.whl
install git "git+file://$checkout"

for way in wheel git; do
    echo "== The smoke study, installed from $way"
    "$way/bin/pubdef" run smoke --results "results-$way"
    test -s "results-$way/smoke/report.html"
    "$way/bin/pubdef" run demo --results "results-$way" --profile slurm --dry-run >dry-run.log 2>&1 ||
        { cat dry-run.log; exit 1; }
done
echo "== Saved timm and transformers folders come back in their own form"
wheel/bin/python -P "$checkout/tests/workflow/native.py" "$scratch/wheel/bin/pubdef"
echo "Both installations work."
