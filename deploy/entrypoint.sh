#!/bin/sh
# Runs a command with the kernels that were compiled into the image.
set -eu

# numba reuses code only for the same processor model, unless it is told to target a family.
if ld.so --help | grep -q 'x86-64-v3 (supported'; then
    export NUMBA_CPU_NAME=x86-64-v3 NUMBA_CPU_FEATURES=
fi
# It also reads only a cache that it can write to.
mkdir -p "$NUMBA_CACHE_DIR"
cp -Rsf /opt/streamreg/compiled/. "$NUMBA_CACHE_DIR"
exec "$@"
