#!/usr/bin/env bash
# Usage: build-wheel.sh PYTHON_VERSION ...
# Writes a manylinux wheel for each version into dist/. `make wheel` gives it its tools.
set -euo pipefail
cd "$(dirname "$0")/.."

if [[ $(uname -sm) != "Linux x86_64" ]]; then
  echo "build-wheel.sh: it needs x86-64 Linux. Elsewhere, run: pip wheel --no-deps ." >&2
  exit 1
fi

glibc=2.28
# Systems with that glibc have too old a libstdc++, so the extension holds its own, and hides it from
# other extensions. builtin.specs leaves out the run path that conda-forge's GCC adds.
export LDFLAGS="-static-libstdc++ -Wl,--exclude-libs,ALL -specs=builtin.specs"
# Flags meant for this machine, such as -march=native, would break the wheel on others.
unset CXXFLAGS

for version in "$@"; do
  work=$PWD/build/wheel/$version
  # The system's compiler would tie the wheel to the system's glibc. Python comes from the same place,
  # because a system's Python.h may need the system's other headers.
  python - "$work/tools" gxx_impl_linux-64=12 "sysroot_linux-64=$glibc" "python=$version" <<'PYTHON'
import asyncio, sys
import rattler

async def install(folder, *packages):
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=machine)
    await rattler.install(records, folder, show_progress=False)

asyncio.run(install(*sys.argv[1:]))
PYTHON
  pip=(pip --python "$work/tools/bin/python" --quiet)
  "${pip[@]}" install --no-compile --no-warn-script-location --root-user-action=ignore --group build
  rm -f "$work"/*.whl
  # The system's nlohmann-json would put the system's glibc headers on the include path.
  PATH=$work/tools/bin:$PATH CXX=x86_64-conda-linux-gnu-g++ "${pip[@]}" wheel . --no-deps \
    --no-build-isolation --wheel-dir "$work" -C "build-dir=$work/build" \
    -C cmake.define.CMAKE_DISABLE_FIND_PACKAGE_nlohmann_json=ON
  auditwheel repair --plat "manylinux_${glibc/./_}_x86_64" --only-plat --wheel-dir dist "$work"/*.whl
done
