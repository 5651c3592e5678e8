"""Run by the Python of an environment that has kvfork installed: checks what was built."""

import importlib.metadata
import platform
import re
import subprocess
import sysconfig
from pathlib import Path

import kvfork
from kvfork import _native

# For each code path that needs more than its architecture's base, an instruction of its own. The
# building machine need not be able to run them.
CODE_PATHS = {
    "x86_64": {
        "avx2": r"vfmadd\w+ .*ymm",
        "avxvnni": r"vpdpbusd .*ymm",
        "avx512": r"vfmadd\w+ .*zmm",
        "avx512vnni": r"vpdpbusd .*zmm",
        "avx512bf16": r"vdpbf16ps .*zmm",
        "amx": r"tdpbf16ps .*tmm",
    },
    "aarch64": {"neon": r"fmla\s+v", "neondot": r"\bsdot\s", "neonbf16": r"\bbfdot\s"},
}

package, extension = Path(kvfork.__file__).parent, Path(_native.__file__)
assert package.parent.samefile(sysconfig.get_path("platlib")), f"{package} is not the installed one"
assert kvfork.__version__ == importlib.metadata.version("kvfork"), "CMake has another version"
assert (package / "py.typed").is_file(), "py.typed is missing"
notices = {path.name for path in importlib.metadata.files("kvfork") if "licenses" in path.parts}
assert notices == {"LICENSE", "NOTICE"}, f"the licences that came with it are {notices}"

code = subprocess.check_output(["objdump", "--disassemble", extension], text=True)
for name, instruction in CODE_PATHS.get(platform.machine(), {}).items():
    assert f"{name}\0".encode() in extension.read_bytes(), f"no code path is named {name}"
    assert re.search(instruction, code), f"the extension lacks the instructions of {name}"
