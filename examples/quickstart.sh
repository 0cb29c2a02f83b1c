#!/usr/bin/env bash
# Usage: quickstart.sh FRIT MODEL [FLAG...]
set -euo pipefail

echo "\$ frit bench $2" "${@:3}"
exec "$1" bench "$PWD/$2" "${@:3}"
