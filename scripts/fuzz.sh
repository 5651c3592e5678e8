#!/usr/bin/env bash
# Usage: fuzz.sh [SECONDS] [weights] [configs] [gguf] [prefixes]
# Runs libFuzzer on each parser in turn, for 600 seconds unless told otherwise. Corpora, logs and
# findings stay in build/fuzz/, and `build/fuzz/fuzz_NAME FINDING` replays one.
set -euo pipefail
cd "$(dirname "$0")/.."

seconds=${1:-600}
parsers=("${@:2}")
[[ ${#parsers[@]} -gt 0 ]] || parsers=(weights configs gguf prefixes)
if [[ ! $seconds =~ ^[1-9][0-9]*$ ]]; then # To libFuzzer, 0 means for ever.
  echo "fuzz.sh: the time is '$seconds'. Give a whole number of seconds, from 1 up." >&2
  exit 2
fi

build=build/fuzz
scripts/require.sh clang
cmake -S tests/fuzz -B $build -G Ninja -DCMAKE_CXX_COMPILER=clang++ --log-level=WARNING >/dev/null
cmake --build $build --target "${parsers[@]/#/fuzz_}"

# Every input is written to a file, which is far quicker in memory.
[[ -w /dev/shm ]] && export TMPDIR=/dev/shm
TMPDIR=$(mktemp -d)
export TMPDIR
trap 'rm -rf "$TMPDIR"' EXIT

for parser in "${parsers[@]}"; do
  log=$build/$parser.log
  mkdir -p "$build/corpus/$parser"
  # No input is above 8 kB, so one that takes 10 seconds or a block of 64 MB is a finding.
  if ! "$build/fuzz_$parser" "$build/corpus/$parser" -dict=tests/fuzz/json.dict -max_len=8192 \
    -max_total_time="$seconds" -timeout=10 -malloc_limit_mb=64 -rss_limit_mb=1024 \
    -print_funcs=0 -artifact_prefix="$build/$parser-" >"$log" 2>&1; then
    grep -v '^#[0-9]' "$log" | cut -c -240 | tail -n 60 >&2
    echo "$parser: FAILED. The whole report is in $log." >&2
    exit 1
  fi
  sed -n "s/^#\([0-9]*\).DONE *cov: \([0-9]*\).*/$parser: \1 inputs reached \2 edges./p" "$log"
done
