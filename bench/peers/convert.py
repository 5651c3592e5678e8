"""Usage: python -m bench.peers.convert FUNCTION SOURCE TARGET [ARGUMENT ...]

Model conversions. Each runs in a peer's environment, and so imports what it needs itself.
"""

import json
import sys
import tempfile
from pathlib import Path


def to_gguf(source: str, target: str, file_type: str, llama_cpp: str) -> None:
    sys.path[:0] = [llama_cpp, f"{llama_cpp}/gguf-py"]
    import gguf
    import torch
    from conversion import get_model_class
    from transformers import AutoConfig, AutoModelForCausalLM

    config = AutoConfig.from_pretrained(source)
    converter_class = get_model_class(config.architectures[0])
    converter_class.no_mtp = True  # Or Qwen3.5's would insist on layers for drafting.
    with tempfile.TemporaryDirectory(dir=Path(target).parent) as resaved, torch.inference_mode():
        if config.model_type == "gpt2":  # The converter rejects the stock file's mask tensors.
            AutoModelForCausalLM.from_pretrained(source).save_pretrained(resaved)
            source = resaved
        converter = converter_class(Path(source), gguf.LlamaFileType[file_type], Path(target))
        if config.model_type == "gemma3_text":  # It keeps an embedding for each token listed here.
            listed = {"model": {"vocab": [""] * config.vocab_size}, "added_tokens": []}
            Path(resaved, "tokenizer.json").write_text(json.dumps(listed))
            converter.dir_model = Path(resaved)

        def leave_out_the_tokenizer() -> None:
            converter.gguf_writer.add_tokenizer_model("none")
            converter.gguf_writer.add_vocab_size(config.vocab_size)

        converter.set_vocab = leave_out_the_tokenizer
        converter.write()


def quantize_gguf(source: str, target: str, kind: str) -> None:
    import llama_cpp

    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
    if llama_cpp.llama_model_quantize(source.encode(), target.encode(), settings):
        sys.exit(f"llama.cpp could not quantise {source}.")


def to_openvino(source: str, target: str) -> None:
    from optimum.intel import OVModelForCausalLM

    # Left to itself, the exporter quantises any model of a billion weights or more.
    options = {"export": True, "load_in_8bit": False, "compile": False}
    OVModelForCausalLM.from_pretrained(source, **options).save_pretrained(target)


def quantize_openvino(source: str, target: str) -> None:
    from optimum.intel import OVModelForCausalLM

    options = {"load_in_8bit": True, "compile": False}
    OVModelForCausalLM.from_pretrained(source, **options).save_pretrained(target)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
