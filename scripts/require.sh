#!/usr/bin/env bash
# Usage: require.sh [compiler] [python] [googletest] [chromium] [emulation] [clang] [ccache] [curl]
# Installs those that are missing with the system's package manager, or says what to install.
set -euo pipefail

compiles() { "${CXX:-c++}" -std=c++20 -fsyntax-only -x c++ - <<<"$1"; }

has_compiler() { compiles '#include <span>'; }
has_googletest() { compiles '#include <gmock/gmock.h>'; }
has_curl() { hash curl jq; }
has_ccache() { hash ccache; }
has_chromium() { command -v chromium >/dev/null || command -v chromium-browser >/dev/null; }
has_emulation() {
  hash aarch64-linux-gnu-g++ qemu-aarch64 qemu-x86_64 && [[ -d /usr/src/googletest ]]
}
has_clang() {
  clang++ -std=c++20 -fsanitize=fuzzer,address,undefined -o /dev/null -x c++ - <<'CXX'
#include <span>
extern "C" int LLVMFuzzerTestOneInput(const char*, unsigned long) { return 0; }
CXX
}
has_python() {
  "${PYTHON:-python3}" - <<'PYTHON'
import ensurepip, pathlib, sys, sysconfig
headers = pathlib.Path(sysconfig.get_path("include"))
sys.exit(sys.version_info < (3, 10) or not (headers / "Python.h").exists())
PYTHON
}

as_root() {
  if [[ $EUID -eq 0 ]]; then "$@"; else sudo "$@"; fi
}

# require NAME DESCRIPTION 'DEBIAN PACKAGES' 'FEDORA PACKAGES'
require() {
  local name=$1 description=$2 debian fedora
  read -ra debian <<<"$3"
  read -ra fedora <<<"$4"
  "has_$name" 2>/dev/null && return

  echo "Installing $description." >&2
  if command -v apt-get >/dev/null; then
    as_root apt-get update -qq && as_root apt-get install -y -qq "${debian[@]}" || true
  elif command -v dnf >/dev/null && [[ -n $4 ]]; then
    as_root dnf install -y -q "${fedora[@]}" || true
  fi
  "has_$name" 2>/dev/null && return

  echo "kvfork needs $description (on Debian: ${debian[*]}). Install it and try again." >&2
  exit 1
}

for name in "$@"; do
  case $name in
    compiler) require compiler 'a C++20 compiler' 'g++' 'gcc-c++' ;;
    python) require python 'Python 3.10 or later, with venv and headers' \
      'python3-venv python3-dev' 'python3-devel' ;;
    googletest) require googletest 'GoogleTest with GoogleMock' \
      'libgtest-dev libgmock-dev' 'gtest-devel gmock-devel' ;;
    chromium) require chromium 'the Chromium browser' 'chromium' 'chromium' ;;
    emulation) require emulation "qemu, a cross-compiler for 64-bit Arm and GoogleTest's source" \
      'g++-aarch64-linux-gnu qemu-user googletest' '' ;;
    clang) require clang 'Clang with libFuzzer and the sanitizers' \
      'clang libclang-rt-dev' 'clang compiler-rt' ;;
    curl) require curl 'curl and jq' 'curl jq' 'curl jq' ;;
    ccache) require ccache 'ccache' 'ccache' 'ccache' ;;
    *) echo "require.sh: no such requirement: $name" >&2; exit 2 ;;
  esac
done
