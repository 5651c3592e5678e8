#!/usr/bin/env bash
# Usage: clang-tidy.sh (together | each)
# Lints all C++ but the CUDA backend, which test-cuda.sh does. Most of the time goes into parsing
# the standard headers, so `together` takes the files of a folder as one.
set -euo pipefail
cd "$(dirname "$0")/.."

folder=build/lint
quiet=(-quiet -extra-arg=-Wno-error -extra-arg=-Wno-unknown-warning-option -p "$folder")

# configure TOGETHER: lists the commands of the whole project. Nothing is built.
configure() {
  cmake -S . -B $folder -G Ninja --log-level=WARNING -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
    -DKVFORK_BUILD_{TESTS,EXAMPLES,BENCH}=ON -DKVFORK_COMPILE_TOGETHER="$1" \
    -DCMAKE_UNITY_BUILD_BATCH_SIZE=0 -DSKBUILD=ON -DPython_EXECUTABLE="$PWD/.venv/bin/python" \
    -Dnanobind_ROOT="$(python -m nanobind --cmake_dir)" >/dev/null
}

on_every_core() { xargs -P "$(getconf _NPROCESSORS_ONLN)" -n 1 clang-tidy "${quiet[@]}" "$@"; }

all_checks() {
  python .venv/bin/run-clang-tidy.py -hide-progress "${quiet[@]}" '^(?!.*/site-packages/)'
}

scripts/require.sh googletest
case ${1:-} in
  together)
    configure ON
    all_checks
    # These two checks look only at the file that is named, so the files that they could fault
    # come once more, alone.
    configure OFF
    grep -rlE '^\s*(using [^=]*::[^=]*|namespace \w+ = .*);' --include='*.cpp' --exclude-dir=cuda \
      bench bindings examples src tests/cpp |
      on_every_core --checks='-*,misc-unused-using-decls,misc-unused-alias-decls'
    ;;
  each)
    configure OFF
    all_checks
    ;;
  *) echo "Usage: clang-tidy.sh (together | each)" >&2; exit 2 ;;
esac

# The fuzzers are a project of their own, and so are not among those commands.
printf '%s\n' tests/fuzz/*.cpp |
  on_every_core -extra-arg=-Wno-macro-redefined '-extra-arg=-DKVFORK_TEST_DATA=""'
