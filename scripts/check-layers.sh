#!/usr/bin/env bash
# Checks that the build enforces the layers: in a copy of the tree, a layer that includes a header
# of one that it does not use must fail to build, however it spells the path.
set -euo pipefail

checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp -r "$checkout"/{CMakeLists.txt,cmake,include,src} "$scratch"
cd "$scratch"

# A header that needs nothing, so that only the layers can be the reason for a failure.
for layer in base model backend/cpu engine/{load,loop,prefix,jobs,api}; do touch "src/$layer/empty.h"; done
touch src/backend/intruder.h
cmake -S . -B build -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=None -DKVFORK_COMPILE_TOGETHER=OFF

# builds FILE HEADER: whether $source compiles once FILE includes HEADER.
builds() {
  cp "$1" original
  echo "#include $2" >>"$1"
  local status=0
  local folder=${source%/*}
  ninja -C build "$folder/CMakeFiles/kvfork_${folder##*/}.dir/${source##*/}.o" >log 2>&1 || status=$?
  cp original "$1"
  return $status
}

# refused FILE HEADER COMPLAINT
refused() {
  if builds "$1" "$2" || ! tr -s ' \n' ' ' <log | grep -qE "$3"; then
    cat log >&2
    echo "The build does not refuse #include $2 in $1." >&2
    exit 1
  fi
  echo "Refused in $1: #include $2"
}

source=src/tensor/element.cpp
builds $source '"base/empty.h"' || { cat log >&2 && exit 1; }
refused $source '"model/empty.h"' 'model/empty.h.*(No such file|not found)'
refused $source '"../model/empty.h"' 'goes around the layers'
refused $source '<kvfork/../../src/model/empty.h>' 'goes around the layers'
refused $source "\"$scratch/src/model/empty.h\"" 'goes around the layers'
refused src/backend/intruder.h '"cpu/empty.h"' 'goes around the layers'

# Each of the engine's folders is refused the one above it, and the jobs the loop's own records.
for pair in load/gpus:loop loop/request:prefix prefix/host_states:jobs jobs/checks:api; do
  source=src/engine/${pair%:*}.cpp
  refused "$source" "\"engine/${pair#*:}/empty.h\"" 'empty.h.*(No such file|not found)'
done
builds "$source" '"engine/loop/empty.h"' || { cat log >&2 && exit 1; }
refused "$source" '"engine/loop/request.h"' 'request.h.*(No such file|not found)'
