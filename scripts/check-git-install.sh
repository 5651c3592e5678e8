#!/usr/bin/env bash
# Does what a new user does: installs the last commit from a git URL, into a fresh environment
# outside the checkout, and asks a question.
set -euo pipefail

checkout=$(git rev-parse --show-toplevel)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"${PYTHON:-python3}" -m venv env
env/bin/pip install --quiet "git+file://$checkout"

echo "The harbour ferry is painted green. It leaves at noon." >notice.txt
env/bin/kvfork ask notice.txt "What colour is the ferry?" --no-store \
  --model HuggingFaceTB/SmolLM2-360M-Instruct | tee answer.txt
if ! grep -qi green answer.txt; then
  echo "The installed kvfork did not answer that the ferry is green." >&2
  exit 1
fi
