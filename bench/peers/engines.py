"""The engines: where each is installed, what it can run, and its copy of each model."""

import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

OURS = "kvfork"
ENVIRONMENT = os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}


@dataclass(frozen=True)
class Engine:
    title: str
    driver: str  # A module in bench.peers.drivers.
    leaves_out: tuple[str, ...] = ()  # Parts and dtypes.


ENGINES = {
    OURS: Engine("kvfork", "kvfork"),
    # It returns no logits for the positions of a prompt.
    "openvino": Engine("OpenVINO GenAI", "openvino", leaves_out=("branch",)),
    "llama.cpp": Engine("llama.cpp", "llama_cpp"),
    "transformers": Engine("transformers", "transformers", leaves_out=("ask64", "int8")),
}


@dataclass(frozen=True)
class Installation:
    """The folder that scripts/create-peer-env.sh fills, and that keeps the converted models."""

    folder: Path

    def python(self, engine: str) -> str:
        return sys.executable if engine == OURS else str(self.folder / engine / "bin/python")

    def model(self, engine: str, source: str, dtype: str) -> str:
        """What the engine's driver loads. It is converted first, unless an earlier run did that."""
        name = Path(source).name
        if engine == "llama.cpp" or dtype == "Q4_K_M":
            name = f"{name}-{dtype}.gguf"
            if kind := {"int8": "Q8_0", "Q4_K_M": "Q4_K_M"}.get(dtype):
                wide = self.model("llama.cpp", source, "bfloat16")
                return self._convert("llama.cpp", "quantize_gguf", wide, name, kind)
            file_type = {"float32": "ALL_F32", "bfloat16": "MOSTLY_BF16"}[dtype]
            scripts = str(self.folder / "llama.cpp/source/vendor/llama.cpp")
            return self._convert("transformers", "to_gguf", source, name, file_type, scripts)
        if engine == "openvino":
            wide = self._convert(engine, "to_openvino", source, f"{name}-openvino")
            if dtype == "int8":
                return self._convert(engine, "quantize_openvino", wide, f"{name}-openvino-int8")
            return wide
        return source

    def _convert(self, engine: str, function: str, source: str, name: str, *more: str) -> str:
        target = self.folder / "models" / name
        if not target.exists():
            print(f"Making {target}.", file=sys.stderr)
            target.parent.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
                draft = Path(scratch, name)
                command = [self.python(engine), "-m", "bench.peers.convert", function]
                command += [source, str(draft), *more]
                done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True)
                if done.returncode:
                    raise RuntimeError(f"Could not make {target}:\n{done.stderr[-3000:]}")
                draft.rename(target)
        return str(target)
