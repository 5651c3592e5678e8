#!/usr/bin/env bash
# Usage: bench-cuda.sh prepare | bench-cuda.sh run [PART ...] [OPTION ...]
# Times kvfork and transformers on a GPU. `prepare` needs the network but no card: it builds kvfork,
# installs torch for CUDA, and fetches the models. `run` then needs a card but no network.
set -euo pipefail

bench=(build/cuda/env/bin/python -m bench.card)
prepared=build/peers/transformers-cuda.installed

case ${1:-} in
  prepare)
    scripts/build-cuda.sh cuda
    scripts/create-peer-env.sh .venv build/peers transformers-cuda
    "${bench[@]}" --prepare
    touch $prepared
    ;;
  run)
    if [[ ! -e $prepared ]]; then
      echo "First, with the network, run: make prepare-bench-cuda" >&2
      exit 1
    fi
    scripts/build-cuda.sh cuda
    HF_HUB_OFFLINE=1 exec "${bench[@]}" "${@:2}"
    ;;
  *)
    echo "Usage: bench-cuda.sh prepare | bench-cuda.sh run [PART ...] [OPTION ...]" >&2
    exit 2
    ;;
esac
