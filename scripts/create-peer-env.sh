#!/usr/bin/env bash
# Usage: create-peer-env.sh MAIN_ENV PARENT (llama.cpp | openvino | transformers | transformers-cuda)
# Installs one of the engines that the benchmark runs beside kvfork, into PARENT/NAME.
set -euo pipefail

main_python=$PWD/$1/bin/python
peer=$3
environment=$PWD/$2/$peer

pip() { "$main_python" -m pip --python "$environment/bin/python" --quiet "$@"; }

create_plain() { [[ -x $environment/bin/python ]] || "$main_python" -m venv --without-pip "$environment"; }

# conda-forge has a torch without gigabytes of CUDA.
create_with_torch() {
  if [[ ! -x $environment/bin/python ]] && command -v micromamba >/dev/null; then
    version=$("$main_python" -c 'import sysconfig; print(sysconfig.get_python_version())')
    micromamba create --yes --quiet --prefix "$environment" --channel conda-forge \
      "python=$version" pytorch-cpu "$@"
  fi
  create_plain
}

case $peer in
  llama.cpp)
    # From source, for this processor: ready-made builds leave out AVX-512. The archive also holds
    # the converter.
    create_plain
    source=$environment/source
    if [[ ! -d $source ]]; then
      "$main_python" -m pip download --quiet --no-deps --no-build-isolation --dest "$environment" \
        --no-binary llama-cpp-python llama-cpp-python==0.3.38
      tar --extract --file "$environment"/llama_cpp_python-*.tar.gz --directory "$environment"
      mv "$environment"/llama_cpp_python-*/ "$source"
    fi
    # The bindings do not load the tools' shared library, which would double the build's time.
    sed -i 's/set(LLAMA_BUILD_COMMON ON/set(LLAMA_BUILD_COMMON OFF/' "$source/CMakeLists.txt"
    pip install "$source" -C build-dir="$environment/build" \
      -C cmake.define.GGML_NATIVE=ON -C cmake.define.LLAVA_BUILD=OFF
    ;;
  openvino)
    create_with_torch 'torchvision=*=cpu*'
    pip install --no-compile openvino-genai==2026.4.1.0 optimum-intel==2.2.0
    pip uninstall --yes openvino-telemetry
    ;;
  transformers)
    # llama.cpp's converter runs here too, and imports sentencepiece.
    create_with_torch
    pip install --no-compile torch 'transformers>=5.27,<6' sentencepiece
    ;;
  transformers-cuda)
    # On Linux, PyPI's torch is built for CUDA.
    create_plain
    pip install --no-compile torch 'transformers>=5.27,<6'
    ;;
  *)
    echo "create-peer-env.sh: no such peer: $peer" >&2
    exit 2
    ;;
esac
