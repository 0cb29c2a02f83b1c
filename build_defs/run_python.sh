#!/usr/bin/env bash
# Usage: run_python.sh PYTHON ARGUMENT...
# Runs the pinned interpreter in a runfiles tree, whose root and python/ are the import roots.
set -euo pipefail

python="$(readlink -f "$1")"
shift
export PYTHONPATH="$PWD:$PWD/python" PYTHONDONTWRITEBYTECODE=1
exec "$python" "$@"
