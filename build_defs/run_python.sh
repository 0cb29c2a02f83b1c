#!/usr/bin/env bash
# Usage: run_python.sh PYTHON ARGUMENT...
# Runs the pinned interpreter in a runfiles tree, whose root is the import root.
set -euo pipefail

python="$(readlink -f "$1")"
shift
export PYTHONPATH="$PWD" PYTHONDONTWRITEBYTECODE=1
exec "$python" "$@"
