"""llama.cpp's own converter, quantiser and engine, from the copy that the benchmark builds."""

import sys
from contextlib import closing
from pathlib import Path

import numpy as np

ENVIRONMENT = Path(__file__).parents[2] / "build/peers/llama.cpp"
SOURCE = ENVIRONMENT / "source/vendor/llama.cpp"
sys.path[:0] = [str(SOURCE), str(SOURCE / "gguf-py")]
sys.path += map(str, ENVIRONMENT.glob("lib/python*/site-packages"))

import gguf  # noqa: E402
import llama_cpp  # noqa: E402
from conversion import get_model_class  # noqa: E402
from transformers import AutoConfig  # noqa: E402


def convert(folder, file, *, kind="ALL_F32", tokenizer=True, **options):
    converter_class = get_model_class(AutoConfig.from_pretrained(folder).architectures[0])
    converter_class.no_mtp = True
    converter = converter_class(Path(folder), gguf.LlamaFileType[kind], file, **options)

    def leave_out_the_tokenizer():
        converter.gguf_writer.add_tokenizer_model("none")
        converter.gguf_writer.add_vocab_size(converter.hparams["vocab_size"])

    # The converter knows only the key that transformers 4 wrote.
    converter.hparams["rotary_pct"] = converter.rope_parameters.get("partial_rotary_factor")
    if not tokenizer:
        converter.set_vocab = leave_out_the_tokenizer
    converter.write()
    return file


def quantise(source, file, kind, *, pure=False, keep_split=False):
    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype = gguf.LlamaFileType[f"MOSTLY_{kind}"]
    settings.pure, settings.keep_split = pure, keep_split
    assert llama_cpp.llama_model_quantize(bytes(source), bytes(file), settings) == 0
    return file


def tensors(file):
    """By name: the type's name, and the weights in float32."""
    return {
        tensor.name: (tensor.tensor_type.name, gguf.dequantize(tensor.data, tensor.tensor_type))
        for tensor in gguf.GGUFReader(file).tensors
    }


def logprobs(file, ids, **settings):
    """[len(ids), vocab]"""
    options = {"n_ctx": len(ids), "logits_all": True, "verbose": False, "n_threads": 2}
    with closing(llama_cpp.Llama(str(file), **options, **settings)) as model:
        model.eval(ids)
        logits = model.scores[: len(ids)].astype(np.float64)
    logits -= logits.max(1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(1, keepdims=True))
