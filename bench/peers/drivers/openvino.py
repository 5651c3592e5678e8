"""OpenVINO GenAI's continuous batching, with its prefix cache for the document."""

import numpy as np
import openvino
import openvino_genai as genai

from bench.peers.drivers.base import BaseDriver, Setting
from bench.peers.job import Job, Tokens, Trial

_BLOCK_TOKENS = 32  # It caches whole blocks, so each row may compute the document's last again.
_CACHE_GIGABYTES = 2

_FLOAT32 = {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f32"}
_BFLOAT16 = {"INFERENCE_PRECISION_HINT": "bf16", "KV_CACHE_PRECISION": "bf16"}
_WIDENED = _FLOAT32 | {"KV_CACHE_PRECISION": "f16"}
_ALL_INT8 = _FLOAT32 | {"KV_CACHE_PRECISION": "u8", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 128}


def _precisions(dtype: str) -> list[Setting]:
    """Without the processor's bfloat16 it computes in float32, and refuses a bfloat16 cache."""
    is_native = "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    if dtype == "float32":
        return [_FLOAT32]
    if dtype == "bfloat16":
        return [_BFLOAT16] if is_native else [_WIDENED, _FLOAT32]
    # The weights are int8 in each. A group size quantises the activations too.
    wide = _BFLOAT16 if is_native else _WIDENED
    return [wide | {"DYNAMIC_QUANTIZATION_GROUP_SIZE": size} for size in (0, 128)] + [_ALL_INT8]


class Driver(BaseDriver):
    version = genai.__version__.split("-")[0]

    @staticmethod
    def settings(job: Job) -> list[Setting]:
        return [
            precision | {"max_num_batched_tokens": tokens}
            for precision in _precisions(job.dtype)
            for tokens in (256, 1024)
        ]

    def __init__(self, job: Job, trial: Trial, setting: Setting) -> None:
        super().__init__(job, trial, setting)
        properties = setting | {"INFERENCE_NUM_THREADS": job.threads}
        scheduler = genai.SchedulerConfig()
        scheduler.max_num_batched_tokens = properties.pop("max_num_batched_tokens")
        scheduler.enable_prefix_caching = bool(trial.document)
        scheduler.cache_size = _CACHE_GIGABYTES
        self._pipeline = genai.ContinuousBatchingPipeline(trial.model, scheduler, "CPU", properties)
        self._document: Tokens = []
        self._requests = 0

    def read(self, document: Tokens) -> None:
        # Rows that start together on a cached block that is partly full get wrong tokens (2026.4).
        # One more token keeps that block from matching.
        self.generate([[*document, 0]], [1])
        self._document = document

    def generate(self, prompts: list[Tokens], new_tokens: list[int]) -> list[Tokens]:
        handles = list(map(self._add_request, prompts, new_tokens))
        steps = 0
        while self._pipeline.has_non_finished_requests():
            self._pipeline.step()
            steps += 1
        to_compute = sum(map(len, prompts)) + _BLOCK_TOKENS * len(prompts) + sum(new_tokens)
        if steps > max(new_tokens) + to_compute // self.setting["max_num_batched_tokens"] + 1:
            raise RuntimeError(f"{steps} steps: the cache did not keep what the rows needed.")
        return [list(handle.read_all()[0].generated_ids) for handle in handles]

    def _add_request(
        self, prompt: Tokens, new_tokens: int
    ) -> "genai.py_openvino_genai.GenerationHandle":
        config = genai.GenerationConfig(max_new_tokens=new_tokens, ignore_eos=True)
        ids = openvino.Tensor(np.array([self._document + prompt], np.int64))
        self._requests += 1
        return self._pipeline.add_request(self._requests, ids, config)
