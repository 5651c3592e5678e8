#!/usr/bin/env bash
# Usage: build-cuda.sh (cuda | cuda-stand-in) [PIP OPTION ...]
# Builds kvfork with its CUDA backend in build/NAME: with nvcc, or over the tests' host stand-in.
# build/NAME/env/bin/python imports that build, and takes from .venv the packages that it has.
# Only the first run needs the network.
set -euo pipefail

folder=$PWD/build/$1
case $1 in
  cuda) mode=ON ;;
  cuda-stand-in) mode=STAND_IN ;;
  *) echo "build-cuda.sh: no such build: $1" >&2; exit 2 ;;
esac
shift

export PATH=$PWD/.venv/bin:$PATH PIP_DISABLE_PIP_VERSION_CHECK=1
site_packages() { "$1" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }

pip install --quiet --group build --group cuda
[[ -x $folder/env/bin/python ]] || python -m venv --without-pip "$folder/env"
# A plain path, unlike a site folder, leaves out .venv's own editable build of kvfork.
site_packages python >"$(site_packages "$folder/env/bin/python")/main_environment.pth"
pip --python "$folder/env/bin/python" install --quiet --no-build-isolation . -C build-dir="$folder" \
  -C cmake.define.KVFORK_CUDA=$mode -C install.strip=false "$@"
