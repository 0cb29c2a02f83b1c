#!/usr/bin/env bash
# Usage: ranks_test.sh MPIRUN TEST. mpirun finds its helpers beside its real path.
set -euo pipefail
exec "$(readlink -f "$1")" -n 3 "$2" --gtest_filter='Collectives.*/cuda' --gtest_output=
