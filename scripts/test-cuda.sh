#!/usr/bin/env bash
# Usage: test-cuda.sh [card] [host]
# Tests the CUDA backend. With no argument it does both:
#   card  compiles with nvcc, and runs that build: on the GPU if there is one, and else on the CPU.
#         Named outright, it builds the card's tests even with no GPU, to have them ready for one.
#   host  runs the same sources over the host stand-in, under sanitizers, and lints them.
# Only the first run needs the network.
set -euo pipefail

export PATH=$PWD/.venv/bin:$PATH PIP_DISABLE_PIP_VERSION_CHECK=1
jobs=$(getconf _NPROCESSORS_ONLN)

# The two builds differ in one layer, so the second takes the others from the first's cache.
export CMAKE_CXX_COMPILER_LAUNCHER=${CMAKE_CXX_COMPILER_LAUNCHER:-ccache} CCACHE_BASEDIR=$PWD

# build NAME WITH_TESTS: a warning of either compiler fails it, and so does a spilled register.
build() {
  echo "Building build/$1."
  scripts/build-cuda.sh "$1" -C cmake.define.KVFORK_WARNINGS_AS_ERRORS=ON \
    -C cmake.define.KVFORK_COMPILE_TOGETHER=ON -C cmake.define.KVFORK_BUILD_TESTS="$2" \
    -C 'cmake.define.KVFORK_TEST_FILES=conformance/*_test.cpp'
}

# in_shards COMMAND ...: runs a GoogleTest program on every core.
in_shards() {
  seq 0 $((jobs - 1)) | xargs -P "$jobs" -I SHARD_NUMBER \
    env GTEST_TOTAL_SHARDS="$jobs" GTEST_SHARD_INDEX=SHARD_NUMBER "$@"
}

# conformance BUILD [RUNNER ...]: fails, rather than skip, if no CUDA device can be used.
conformance() {
  KVFORK_TEST_DEVICE=cuda "${@:2}" "build/$1/tests/cpp/kvfork_tests" --gtest_brief=1 \
    --gtest_filter="Conformance/*/cuda*:Targets.*-${leave_out:-}"
}

# The driver is asked, not kvfork: a card that kvfork wrongly turns down must fail the tests.
has_card() { [[ $(nvidia-smi --list-gpus 2>/dev/null) == *GPU* ]]; }

test_card() {
  build cuda "$tests_for_card"
  build/cuda/env/bin/python -m pytest tests/cuda/python/test_without_a_card.py
  if ! has_card; then
    echo "There is no GPU here: the kernels were compiled for one, and were not run on one."
    return
  fi
  nvidia-smi --list-gpus
  conformance cuda
  build/cuda/env/bin/python -m pytest tests/cuda/python/test_on_a_card.py

  local sanitizer
  sanitizer=$(find .venv -path '*/nvidia/*/bin/compute-sanitizer' -print -quit)
  conformance cuda "$sanitizer" --tool memcheck --error-exitcode 1
  conformance cuda "$sanitizer" --tool synccheck --error-exitcode 1
  # This one is too slow for the tests that grow to fill a card.
  leave_out='*.MoreQueries*:*.MoreLogits*:*Project.ARow*:*SameBits.EveryRow*' \
    conformance cuda "$sanitizer" --tool racecheck --error-exitcode 1
}

test_host() {
  build cuda-stand-in ON
  local folder=build/cuda-stand-in
  "$folder/tests/cuda/kvfork_stand_in_tests" --gtest_brief=1
  conformance cuda-stand-in in_shards
  in_shards "$folder/tests/cuda/kvfork_cuda_tests" --gtest_brief=1

  # Python itself has no sanitizer, so the runtime is loaded before it, with the C++ library whose
  # exceptions it intercepts. The interpreter frees little at exit.
  local libraries
  libraries=$(ldd "$folder/tests/cuda/kvfork_cuda_tests" | awk '/libasan|libstdc/ { print $3 }')
  LD_PRELOAD=${libraries//$'\n'/ } ASAN_OPTIONS=detect_leaks=0 \
    "$folder/env/bin/python" -m pytest --capture=sys tests/cuda/python

  # Some checks look only at the file that is named, so each needs its own command.
  cmake "$folder" -DKVFORK_COMPILE_TOGETHER=OFF -DCMAKE_EXPORT_COMPILE_COMMANDS=ON >/dev/null
  python .venv/bin/run-clang-tidy.py -quiet -hide-progress -p "$folder" -j "$jobs" \
    -extra-arg=-Wno-error -extra-arg=-Wno-unknown-warning-option \
    '/(src/backend/cuda/|src/engine/load/gpus|tests/cuda/)'
}

tests_for_card=ON
if (($# == 0)); then
  has_card || tests_for_card=OFF
  set -- card host
fi
scripts/require.sh googletest ccache
pip install --quiet --no-compile --group test --group lint
for part in "$@"; do
  case $part in
    card | host) "test_$part" ;;
    *) echo "test-cuda.sh: no such part: $part" >&2; exit 2 ;;
  esac
done
