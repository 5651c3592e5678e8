#!/usr/bin/env bash
# Usage: [PYTHON=python3.13] check-installs.sh [wheel] [sdist] [git] [manual]
#                                          [files] [tables] [server] [constrained] [eval] [ray]
# Does what a new user does: installs the last commit into fresh environments outside the checkout,
# and puts each to work. With no argument, it tries every way and every extra.
set -euo pipefail

checkout=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
python=${PYTHON:-python3}
model=HuggingFaceTB/SmolLM2-135M-Instruct
scratch=$(mktemp -d)
trap 'jobs -p | xargs -r kill; rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH PYTHONDONTWRITEBYTECODE PIP_NO_CACHE_DIR
# Every build lies under this folder, so ccache sees the same relative paths in each, and in each run.
export CMAKE_CXX_COMPILER_LAUNCHER=ccache CCACHE_BASEDIR=$scratch

fail() {
  echo "check-installs.sh: $*" >&2
  exit 1
}

pip() { "$scratch/tools/bin/pip" --python "$scratch/env/bin/python" --quiet "$@"; }

fresh_environment() {
  rm -rf env
  "$python" -m venv --without-pip env
}

# fresh_install REQUIREMENT
fresh_install() {
  fresh_environment
  pip install --no-compile "$1"
}

# manual_lines GREP_ARGUMENTS...: the manual's pip commands that match, each once.
manual_lines() {
  grep -hE '^([A-Z_]+=[^ ]+ )?pip ' "$checkout"/{README.md,docs/*.md} | sed 's/ *#.*//' | sort -u |
    grep "$@" || fail "the manual has no pip command that matches $*"
}

# same_files WHAT EXPECTED FOUND
same_files() {
  diff <(sort <<<"$2") <(sort <<<"$3") >&2 || fail "$1 lacks the files at <, or has those at >"
}

# quickly COMMAND...: for builds from source. They share their objects, and optimise only the kernels:
# the wheel is the one that is built in full.
quickly() {
  SKBUILD_CMAKE_BUILD_TYPE=None SKBUILD_BUILD_DIR=build/pip TMPDIR=$scratch "$@"
}

build_wheel() {
  [[ -d release ]] && return
  git clone --quiet "$checkout" release
  MAKEFLAGS= make -C release wheel PYTHON="$python" &>build.txt || fail "$(<build.txt)"
  wheel=$(ls "$scratch"/release/dist/kvfork-*-manylinux_2_28_x86_64.whl)
}

install_wheel() {
  build_wheel
  fresh_install "$wheel"
}

three_jobs() { env/bin/python "$checkout/tests/installs/three_jobs.py" "$model"; }

answers() {
  env/bin/python "$checkout/tests/installs/check_installed.py"
  env/bin/kvfork ask notice.txt "What colour is the ferry?" --model "$model" --no-store >answer.txt
  grep -i green answer.txt || fail "the answer is not that the ferry is green: $(cat answer.txt)"
  three_jobs
}

# Runs kvfork with the model from the cache, and refuses it any host but this one.
confined() {
  HF_HUB_OFFLINE=1 HF_DATASETS_CACHE=$scratch/datasets KVFORK_TEST_HOSTS=/dev/null \
    PYTHONPATH=$checkout/tests/cluster/watch exec env/bin/kvfork "$@"
}

# add_extra NAME ARGUMENTS...: the command names the extra that it lacks, which is then installed.
add_extra() {
  local wanted="kvfork[$1]"
  shift
  install_wheel
  env/bin/python -c "import kvfork; kvfork.load('$model')"
  (confined "$@") 2>refusal.txt && fail "kvfork $1 works without $wanted"
  grep -qF "pip install \"$wanted\"" refusal.txt || fail "$wanted is not named: $(cat refusal.txt)"
  pip install --no-compile "$wanted"
  three_jobs
}

check_sdist() {
  rm -rf source dist
  git clone --quiet "$checkout" source
  # What use leaves in a checkout.
  mkdir -p source/{build,python/kvfork/__pycache__}
  touch source/{.env,lease.kvf,build/old.o,python/kvfork/__pycache__/old.pyc}
  tools/bin/pyproject-build --sdist --outdir dist source &>build.txt || fail "$(<build.txt)"
  tools/bin/twine check --strict dist/*
  same_files "the sdist" "$(git -C source ls-files ':!.ci' && echo PKG-INFO)" \
    "$(tar --list --file dist/*.tar.gz | cut -d / -f 2-)"
  quickly fresh_install dist/*.tar.gz
  answers
}

check_git() {
  local line
  line=$(manual_lines -F git+URL)
  fresh_environment
  quickly eval "${line/URL/file://$checkout}"
  answers
}

# The manual's other pip commands, as written, in a clone.
check_manual() {
  local plain cuda
  plain=$(manual_lines -vE 'git\+URL|CUDA|\.whl')
  cuda=$(manual_lines CUDA)
  fresh_environment
  rm -rf clone
  git clone --quiet "$checkout" clone
  (
    cd clone
    export PIP_COMPILE=0
    quickly eval "$cuda"
    ../env/bin/kvfork info | grep cuda | grep -vF 'no CUDA backend' || fail "that build lacks CUDA"
    # One build folder and one set of build tools, so that these compile only once between them.
    # pip reads 0 in that variable as --no-build-isolation.
    rm -r build
    pip install --group build
    export PIP_NO_BUILD_ISOLATION=0 PATH=$scratch/env/bin:$PATH
    quickly eval "$plain"
  )
  pip check
  answers
}

check_wheel() {
  local line tag
  line=$(manual_lines -F .whl)
  tag=$("$python" -c 'import sys; print("cp%d%d" % sys.version_info[:2])')
  build_wheel
  tools/bin/twine check --strict "$wheel"
  same_files "the wheel" "$(git -C release/python ls-files)" \
    "$("$python" -m zipfile --list "$wheel" | awk 'NR > 1 && $1 !~ /dist-info|\.so$|\/$/ { print $1 }')"

  # The manual's command, with no compiler or other program within reach.
  fresh_environment
  (
    cd release
    PATH=$scratch/env/bin PIP_ONLY_BINARY=:all: PIP_COMPILE=0 eval "${line//cp311/$tag}"
  )
  PATH=$scratch/env/bin kvfork ask "$checkout/examples/lease.pdf" "Who pays for heating?" \
    --model "$model" --no-store | grep -i landlord || fail "the answer is not that the landlord pays"
  objdump --private-headers env/lib/*/site-packages/kvfork/_native*.so >headers.txt
  grep -E 'RPATH|RUNPATH' headers.txt && fail "the wheel looks for libraries where it was built"

  install_wheel
  answers
  tools/bin/mypy --strict --config-file= --python-executable env/bin/python \
    "$checkout/tests/installs/typed_program.py"

  pip install --no-compile transformers
  pip check
  env/bin/python - "$model" <<'PYTHON'
import importlib.util, sys
import transformers, kvfork

assert importlib.util.find_spec("torch") is None, "the base install brought torch"
theirs = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
assert kvfork.load(sys.argv[1]).tokenize("Owls hunt.") == theirs.encode("Owls hunt.")
print("Works beside transformers", transformers.__version__)
PYTHON
}

check_files() {
  local command=(ask "$checkout/examples/lease.pdf" "Who pays for heating?" --model "$model" --no-store)
  add_extra files "${command[@]}"
  (confined "${command[@]}") | grep -i landlord || fail "the answer is not that the landlord pays"
  PYTHONPATH=$checkout/tests/python/helpers env/bin/python - <<'PYTHON'
import kvfork, sample_files

assert kvfork.read_file(sample_files.write_docx("a.docx", ["Rent."])).text == "Rent."
assert kvfork.read_file(b"<p>Rent.", name="a.html").text == "Rent."
PYTHON
}

check_tables() {
  local command=(surprisal notice.txt --model "$model" -o words.parquet)
  add_extra tables "${command[@]}"
  (confined "${command[@]}")
  env/bin/python - <<'PYTHON'
import openpyxl, pyarrow.parquet

book = openpyxl.Workbook()
for word in ["word", *pyarrow.parquet.read_table("words.parquet")["word"].to_pylist()]:
    book.active.append([word])
book.save("words.xlsx")
PYTHON
  (confined surprisal words.xlsx --word-column word --model "$model") | grep '"ferry"' ||
    fail "the words did not come back from Parquet and a workbook"
}

check_server() {
  local command=(serve --model "$model" --port 0) url=
  add_extra server "${command[@]}"
  confined "${command[@]}" 2>server.txt &
  until url=$(grep -so 'http://127[0-9.:]*' server.txt); do
    kill -0 $! || fail "the server ended: $(cat server.txt)"
    sleep 1
  done
  env/bin/python - "$url" "$model" <<'PYTHON'
import json, sys, urllib.request

url, model = sys.argv[1:]
visit = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
body = {"model": model, "prompt": "The capital of France is", "max_tokens": 3, "temperature": 0}
kind = {"Content-Type": "application/json"}
reply = visit(urllib.request.Request(f"{url}/v1/completions", json.dumps(body).encode(), kind))
assert "Paris" in json.load(reply)["choices"][0]["text"]
assert b"<title>" in visit(url).read()
PYTHON
  env/bin/python -c "import kvfork, sys; kvfork.read_file(sys.argv[1])" "$checkout/examples/lease.pdf"
  kill $!
  wait $!
}

check_constrained() {
  local command=(ask notice.txt "When does it leave?" --model "$model" --no-store --regex '[0-9]{4}h')
  add_extra constrained "${command[@]}"
  (confined "${command[@]}") | grep -Ex '[0-9]{4}h' || fail "the answer does not match its pattern"
}

check_eval() {
  local command=(eval --model_args "pretrained=$model" --tasks ./task.yaml)
  echo '{"start": "The capital of France is", "ends": ["Rome", "Paris"]}' >task.jsonl
  cat >task.yaml <<'YAML'
task: capitals
dataset_path: json
dataset_kwargs: {data_files: {test: task.jsonl}}
test_split: test
output_type: multiple_choice
doc_to_text: start
doc_to_choice: ends
doc_to_target: 1
YAML
  add_extra eval "${command[@]}"
  (confined "${command[@]}") | grep -E '\|acc +\|[^|]*\| *1(\.0*)?\|' || fail "the task's accuracy is not 1"
}

check_ray() {
  local command=(score notice.txt --model "$model")
  add_extra ray "${command[@]}" --ray
  (confined "${command[@]}") >alone.jsonl
  (confined "${command[@]}" --ray) >on_ray.jsonl
  grep -q logprob alone.jsonl && diff alone.jsonl on_ray.jsonl || fail "Ray gives another result"
}

"$checkout/scripts/require.sh" ccache
"$python" -m venv tools
tools/bin/pip install --quiet --no-compile build mypy 'pip>=25.1' twine
echo "The harbour ferry is painted green. It leaves at noon." >notice.txt

[[ $# -gt 0 ]] || set -- wheel sdist git manual files tables server constrained eval ray
for part in "$@"; do
  declare -F "check_$part" >/dev/null || fail "there is no check named $part"
  echo "== $part, on $("$python" --version)"
  SECONDS=0
  "check_$part"
  echo "== $part took $SECONDS s"
done
