#!/usr/bin/env bash
# A bundle's `frit`, with the libraries that it came with.
bundle="$(dirname "$(readlink -f "$0")")"
LD_LIBRARY_PATH="$bundle/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" exec "$bundle/bin/frit" "$@"
