#!/usr/bin/env bash
# Usage: test-amx.sh BUILD_FOLDER ORACLE_PYTHON
# Runs the AMX path as it is shipped, and torch's beside it, on a processor without AMX: the library
# of tests/cpp/amx_traps answers the instructions as they fault.
set -euo pipefail

has() { grep -qw "$1" /proc/cpuinfo; }
if has amx_tile; then
  echo "This processor has AMX, so make test and make oracle run these tests on it."
  exit
elif ! has avx512_bf16 || ! has cpuid_fault; then
  echo "SKIPPED: trapping AMX takes avx512_bf16 and cpuid_fault among the flags of /proc/cpuinfo."
  exit
fi

unset KVFORK_ISA
traps=$(realpath "$1/tests/cpp/amx_traps/libkvfork_amx_traps.so")

# trapped COMMAND ...: runs it, and keeps what it prints in `log`.
trapped() {
  log=$(LD_PRELOAD=$traps "$@" 2>&1) || { echo "$log" >&2 && exit 1; }
  grep -i 'passed' <<<"$log"
}

# expect PATTERN ...: a test that was skipped, or took another path, passes too.
expect() {
  for pattern; do
    grep -q "$pattern" <<<"$log" || { echo "AMX was not used: no line has '$pattern'." >&2 && exit 1; }
  done
}

# Each instruction costs a signal, so the random forests are left to the stand-in.
trapped "$1/tests/cpp/kvfork_tests" \
  --gtest_filter='Amx.*:Kernels/*/amx:*/amx_bfloat16:*/amx_int8-*.EveryRowEquals*:*.SoItDoes*'
expect 'OK ] Amx\.' 'OK ].*/amx'{,_bfloat16,_int8}' '

# pytest's own handlers would take the signals.
ONEDNN_VERBOSE=1 trapped "$2" -m pytest -s -p no:faulthandler tests/oracle/test_beside_torch.py
expect "kvfork's code path is amx\." '^onednn_verbose.*,matmul,.*_amx,'
