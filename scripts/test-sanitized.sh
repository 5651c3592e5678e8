#!/usr/bin/env bash
# Usage: test-sanitized.sh (asan | tsan) ...
# Runs the tests of those presets, once built: every C++ test under AddressSanitizer, with its leak
# check, and UndefinedBehaviorSanitizer; those of what threads share under ThreadSanitizer.
set -euo pipefail
cd "$(dirname "$0")/.."

# Older sanitizer runtimes crash at start where addresses are randomised by more than 28 bits.
# Some containers forbid turning that off.
fixed_addresses=(setarch "$(uname -m)" --addr-no-randomize)
"${fixed_addresses[@]}" true 2>/dev/null || fixed_addresses=(env)

for preset in "$@"; do
  "${fixed_addresses[@]}" ctest --preset "$preset" \
    --parallel "${CTEST_PARALLEL_LEVEL:-$(getconf _NPROCESSORS_ONLN)}"
done
