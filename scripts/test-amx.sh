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

# trapped 'WHAT IT PRINTS IF AMX WAS USED' COMMAND ...
trapped() {
  local log
  if log=$(LD_PRELOAD=$traps "${@:2}" 2>&1) && [[ $log == *"$1"* ]]; then
    grep -i 'passed' <<<"$log"
  else
    printf '%s\nFAILED, or did not print "%s": %s\n' "$log" "$1" "${*:2}" >&2
    return 1
  fi
}

# Each instruction costs a signal, so the random forests are left to the stand-in.
trapped 'OK ] Amx.' "$1/tests/cpp/kvfork_tests" \
  --gtest_filter='Amx.*:Kernels/*/amx:*/amx_bfloat16:*/amx_int8-*.EveryRowEquals*:*.SoItDoes*'
# pytest's own handlers would take the signals.
ONEDNN_VERBOSE=1 trapped '_amx,' "$2" -m pytest -s -p no:faulthandler tests/oracle/test_beside_torch.py
