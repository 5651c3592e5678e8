#!/usr/bin/env bash
# Usage: test-emulated.sh X86_TESTS ARM_TESTS
# Runs the two builds of kvfork_tests under qemu, as processors with and without the wider
# instructions. qemu stops a program at any instruction that its processor lacks.
set -euo pipefail

export X86_TESTS=$1 ARM_TESTS=$2
unset KVFORK_ISA

emulate() {
  local cpu=$1
  shift
  case $cpu in
    Haswell | Nehalem) qemu-x86_64 -cpu "$cpu,check=off" "$X86_TESTS" "$@" ;;
    *) qemu-aarch64 -cpu "$cpu" -L /usr/aarch64-linux-gnu "$ARM_TESTS" "$@" ;;
  esac
}

# expect_paths PROCESSOR 'ITS CODE PATHS, THE FASTEST FIRST'
expect_paths() {
  local found
  found=$(emulate "$1" --gtest_list_tests --gtest_filter='Kernels/Finish.StoresExactly/*' |
    sed -n 's|^ *StoresExactly/\([a-z0-9]*\).*|\1|p' | paste -sd ' ')
  [[ $found == "$2" ]] && return
  echo "On $1 the code paths are '$found', and should be '$2'." >&2
  exit 1
}

# run PROCESSOR FILTER
run() {
  local log
  if log=$(emulate "$1" --gtest_brief=1 --gtest_filter="$2" 2>&1) &&
    [[ $log =~ PASSED\ +\]\ ([1-9][0-9]*) ]]; then
    echo "$1: ${BASH_REMATCH[1]} passed in $SECONDS s: $2"
  else
    printf '%s\n%s: FAILED: %s\n' "$log" "$1" "$2" >&2
    return 1
  fi
}
export -f emulate run

expect_paths max 'neonbf16 neondot neon amxstandin scalar'
expect_paths cortex-a76 'neondot neon amxstandin scalar'
expect_paths cortex-a53 'neon amxstandin scalar' # Plain Armv8.0.
expect_paths Haswell 'avx2 amxstandin scalar'
expect_paths Nehalem 'scalar'

# Each path runs on the oldest processor that has it. Emulation is slow, so the random forests run
# only in the dtype that sets an Arm path apart; the shorter same-bits test runs in every dtype.
# Unlike a processor, qemu's x86 flushes float16's subnormals, which quantised scales often are.
xargs -L 1 -P "$(getconf _NPROCESSORS_ONLN)" bash -c 'run "$@"' _ <<'RUNS'
max Conformance/SameBits.EveryRow*/neonbf16_bfloat16
cortex-a76 Conformance/SameBits.EveryRow*/neondot_int8
cortex-a53 Conformance/SameBits.EveryRow*/neon_float32
max Dispatch.*:Kernels/*/neonbf16:Conformance/SameBits.AToken*/neonbf16_*:*/Families.Every*/neonbf16_*
cortex-a76 Dispatch.*:Kernels/*/neondot:Conformance/SameBits.AToken*/neondot_*:*/Families.Every*/neondot_*:*/Quantised.*/neondot_int8
cortex-a53 Dispatch.*:Kernels/*/neon:Conformance/SameBits.AToken*/neon_*:*/Families.Every*/neon_*:*/Quantised.*/neon_int8
Haswell Dispatch.*:Kernels/*/avx2:Conformance/SameBits.AToken*/avx2_*:*/Families.Every*/avx2_*-*Quantised*
Nehalem Dispatch.*:Kernels/*/scalar:Conformance/SameBits.AToken*/scalar_*:*/Families.Every*/scalar_*
RUNS
