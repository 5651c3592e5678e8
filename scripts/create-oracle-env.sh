#!/usr/bin/env bash
# Usage: create-oracle-env.sh MAIN_ENV ORACLE_ENV
# Makes an environment with torch, transformers and PEFT that imports the main one's build of kvfork.
# They are kept apart so that `make test` proves that kvfork needs no torch.
set -euo pipefail

main_python=$PWD/$1/bin/python
oracle=$PWD/$2
site_packages() { "$1" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }

if [[ ! -x $oracle/bin/python ]]; then
  if command -v micromamba >/dev/null; then
    # conda-forge has a torch without gigabytes of CUDA. The extension needs the same Python.
    version=$("$main_python" -c 'import sysconfig; print(sysconfig.get_python_version())')
    micromamba create --yes --quiet --no-pyc --prefix "$oracle" --channel conda-forge \
      "python=$version" pip pytorch-cpu
  else
    "$main_python" -m venv "$oracle"
  fi
fi

# The link is absent while pip runs, or pip would count the main environment's packages as present.
link=$(site_packages "$oracle/bin/python")/main_environment.pth
rm -f "$link"
"$main_python" -m pip --python "$oracle/bin/python" install --quiet --no-compile --group oracle
echo "import site; site.addsitedir('$(site_packages "$main_python")')" >"$link"
