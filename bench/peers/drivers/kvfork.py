import kvfork
from bench.peers.drivers.base import BaseDriver, Setting
from bench.peers.job import Job, Tokens, Trial


class Driver(BaseDriver):
    version = kvfork.system_info().version

    def __init__(self, job: Job, trial: Trial, setting: Setting) -> None:
        super().__init__(job, trial, setting)
        dtype = "auto" if job.dtype == "Q4_K_M" else job.dtype
        self._model = kvfork.load(trial.model, dtype=dtype, device=job.device, threads=job.threads)
        self._document: kvfork.Prefix | None = None

    def read(self, document: Tokens) -> None:
        self._document = self._model.prefix(document, progress=False)

    def generate(self, prompts: list[Tokens], new_tokens: list[int]) -> list[Tokens]:
        results = self._model.generate(
            prompts,
            prefix=self._document,
            max_new_tokens=new_tokens,
            ignore_eos=True,
            draft=False,
            progress=False,
        )
        return [list(result.token_ids) for result in results]

    def branch(self, text: Tokens, candidates: list[Tokens]) -> list[Tokens]:
        ids, _ = self._model.branch(text, candidates, progress=False).next_top(1)
        return ids.reshape(len(text), -1).tolist()

    def compare(self, pairs: list[tuple[Tokens, Tokens]]) -> list[int]:
        scores = self._model.score([text for pair in pairs for text in pair], progress=False)
        return [int(a.logprob < b.logprob) for a, b in zip(scores[::2], scores[1::2], strict=True)]

    def search(self, prompts: list[Tokens], beams: int, new_tokens: int) -> list[Tokens]:
        results = self._model.generate(
            prompts, num_beams=beams, max_new_tokens=new_tokens, ignore_eos=True, progress=False
        )
        return [result.token_ids for result in results]

    def forget(self) -> None:
        if self._document is not None:
            self._document.release()
        self._document = None
        self._model.clear_cache()

    def close(self) -> None:
        self._model.close()
