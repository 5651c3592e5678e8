#!/usr/bin/env bash
# Usage: check-cmake-package.sh [COMPILER...]
# With g++ and with clang++, builds and installs the library, and then builds examples/cpp against
# it as a project of its own. Any warning fails. Needs cmake, ninja and a Python with kvfork on PATH.
set -euo pipefail

checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

{ read -r model && read -r expected; } < <(python - <<'PYTHON'
import os, huggingface_hub, kvfork

name = "openai-community/gpt2"
tokens = kvfork.load(name).generate("The cat sat on the mat. The cat", max_new_tokens=8).token_ids
print(os.path.dirname(huggingface_hub.hf_hub_download(name, "config.json", local_files_only=True)))
print("row 0 reused 7 tokens:", *tokens)
PYTHON
)

# build SOURCE FOLDER OPTIONS...
build() {
  cmake -S "$1" -B "$2" -G Ninja --log-level=WARNING -DCMAKE_CXX_COMPILER="$compiler" "${@:3}"
  cmake --build "$2" -- --quiet
}

[[ $# -gt 0 ]] || set -- g++ clang++
for compiler in "$@"; do
  echo "== $("$compiler" --version | head -n 1)"
  library=$checkout/build/package-${compiler##*/} # Kept, so that a second run is quick.
  rm -rf "${scratch:?}"/*
  # For speed, only the kernels are optimised.
  build "$checkout" "$library" -DKVFORK_WARNINGS_AS_ERRORS=ON -DCMAKE_BUILD_TYPE=None
  cmake --install "$library" --prefix "$scratch/installed" >/dev/null

  # The package must not need its source, its build, or the place where it was installed.
  mv "$scratch/installed" "$scratch/moved"
  if grep -rF --include='*.cmake' "$checkout" "$scratch/moved"; then
    echo "The installed package points into the checkout." >&2
    exit 1
  fi
  cp -r "$checkout/examples/cpp" "$scratch/example"
  # As system headers, ours would have their warnings hidden.
  build "$scratch/example" "$scratch/build" -DCMAKE_PREFIX_PATH="$scratch/moved" \
    -DCMAKE_NO_SYSTEM_FROM_IMPORTED=ON \
    -DCMAKE_CXX_FLAGS="-Wall -Wextra -Wpedantic -Wconversion -Wshadow -Wno-missing-field-initializers -Werror"

  "$scratch/build/kvfork_example" "$model" >"$scratch/printed"
  if ! grep -Fx "$expected" "$scratch/printed"; then
    printf 'The example should print "%s", but prints:\n%s\n' "$expected" "$(<"$scratch/printed")" >&2
    exit 1
  fi
done
