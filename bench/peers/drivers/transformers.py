"""transformers, driven as someone would who wanted speed from it."""

import copy
from functools import partial
from itertools import groupby, product

import torch
import transformers

from bench.peers.drivers.base import BaseDriver, Setting
from bench.peers.job import Compare, Job, Search, Tokens, Trial

_GROUP_ROWS = 8
_GROUP_CANDIDATES = 512


def _cpu_has_bfloat16() -> bool:
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


def _common_length(a: Tokens, b: Tokens) -> int:
    return next(i for i in range(len(a)) if a[i] != b[i])


class Driver(BaseDriver):
    version = f"{transformers.__version__}, torch {torch.__version__}"
    switches_in_place = True

    @staticmethod
    def settings(job: Job) -> list[Setting]:
        # Emulated, torch's bfloat16 is far slower for many rows, and no faster for one.
        is_emulated = job.dtype == "bfloat16" and job.device == "cpu" and not _cpu_has_bfloat16()
        common = {"dtype": "float32"} if is_emulated else {}
        if job.measured.document:
            return [common | {"questions": way} for way in ("4D mask", "copied cache")]
        if job.measured.of_kind(Compare):
            ways = product(("no padding", "4D mask"), (16, 64))
            return [common | {"pairs": way, "in a batch": size} for way, size in ways]
        if job.measured.of_kind(Search):
            ways = product(("for each beam", "once"), (4, 16))
            return [common | {"prompts read": way, "in a batch": size} for way, size in ways]
        if job.device != "cpu":  # A card gains more from large groups than it loses to padding.
            return [{"larger groups": factor} for factor in (1, 2, 4, 8)]
        return [common]

    def __init__(self, job: Job, trial: Trial, setting: Setting) -> None:
        super().__init__(job, trial, setting)
        torch.set_num_threads(job.threads)
        torch.set_grad_enabled(False)
        dtype = getattr(torch, setting.get("dtype", job.dtype))
        self._model = transformers.AutoModelForCausalLM.from_pretrained(trial.model, dtype=dtype)
        self._model.to(job.device)
        self._document = transformers.DynamicCache()
        # Setting torch's default device would slow down every operation in the model.
        self._tensor, self._arange, self._ones, self._eye = (
            partial(make, device=job.device)
            for make in (torch.tensor, torch.arange, torch.ones, torch.eye)
        )

    def read(self, document: Tokens) -> None:
        self._model.base_model(self._tensor([document]), cache=self._document)
        if self._model.device.type == "cuda":
            torch.cuda.synchronize()  # The other parts wait when they fetch their tokens.
        if self._document.get_seq_length() != len(document):
            raise RuntimeError("The cache does not hold the document.")

    def generate(self, prompts: list[Tokens], new_tokens: list[int]) -> list[Tokens]:
        if not self._document.get_seq_length():
            order = sorted(range(len(prompts)), key=lambda row: len(prompts[row]))
            outputs, size = {}, _GROUP_ROWS * self.setting.get("larger groups", 1)
            for start in range(0, len(order), size):
                rows = order[start : start + size]
                steps = max(new_tokens[row] for row in rows)
                group = self._padded([prompts[row] for row in rows], steps)
                outputs.update(zip(rows, group, strict=True))
        elif self.setting["questions"] == "4D mask":
            outputs = self._in_one_row(prompts, max(new_tokens))
        else:
            outputs = self._padded(prompts, max(new_tokens))
        return [outputs[row][:count] for row, count in enumerate(new_tokens)]

    def branch(self, text: Tokens, candidates: list[Tokens]) -> list[Tokens]:
        self.read(text)
        ids = self._tensor(candidates).flatten()
        positions = self._arange(1, len(text) + 1).repeat_interleave(len(candidates[0]))
        picked, size = [], _GROUP_CANDIDATES * self.setting.get("larger groups", 1)
        for group in self._arange(len(ids)).split(size):
            sees_text = self._arange(len(text)) < positions[group, None]
            sees = torch.cat([sees_text, self._eye(len(group), dtype=torch.bool)], 1)
            cache = copy.deepcopy(self._document)
            picked.append(self._pick(ids[None, group], positions[None, group], sees, cache, 0)[0])
        return torch.cat(picked).reshape(len(text), -1).tolist()

    def compare(self, pairs: list[tuple[Tokens, Tokens]]) -> list[int]:
        """Pairs of one shape share a batch. With a mask, a pair is one row, with its start once."""
        is_masked = self.setting["pairs"] == "4D mask"
        shapes = [(len(a), _common_length(a, b) if is_masked else 0) for a, b in pairs]
        order, likelier = sorted(range(len(pairs)), key=shapes.__getitem__), {}
        for (_, common), same in groupby(order, shapes.__getitem__):
            for rows in self._tensor(list(same)).split(self.setting["in a batch"]):
                logprobs = self._logprobs(self._tensor([pairs[row] for row in rows]), common)
                likelier.update(zip(rows.tolist(), logprobs.argmax(1).tolist(), strict=True))
        return [likelier[row] for row in range(len(pairs))]

    def search(self, prompts: list[Tokens], beams: int, new_tokens: int) -> list[Tokens]:
        order, best = sorted(range(len(prompts)), key=lambda row: len(prompts[row])), {}
        for rows in self._tensor(order).split(self.setting["in a batch"]):
            group = [prompts[row] for row in rows]
            width = max(map(len, group))
            ids = self._tensor([[0] * (width - len(prompt)) + prompt for prompt in group])
            real, cache = (ids > 0).long(), transformers.DynamicCache()
            if self.setting["prompts read"] == "once":
                positions = (real.cumsum(1) - 1).clamp(min=0)[:, :-1]
                self._model.base_model(
                    ids[:, :-1], attention_mask=real[:, :-1], position_ids=positions, cache=cache
                )
                cache.batch_repeat_interleave(beams)
            output = self._model.generate(
                ids,
                attention_mask=real,
                cache=cache,
                num_beams=beams,
                max_new_tokens=new_tokens,
                eos_token_id=None,
                pad_token_id=0,
            )
            best.update(zip(rows.tolist(), output[:, width:].tolist(), strict=True))
        return [best[row] for row in range(len(prompts))]

    def _logprobs(self, ids: torch.Tensor, common: int) -> torch.Tensor:
        """[pairs, 2], from [pairs, 2, length]. The first `common` tokens of a pair run once."""
        count, _, length = ids.shape
        if common == 0:
            logits = self._model(ids.flatten(0, 1)[:, :-1], use_cache=False).logits
            chosen = logits.log_softmax(-1).gather(2, ids.flatten(0, 1)[:, 1:, None])
            return chosen.view(count, 2, -1).sum(2)
        positions = torch.cat([self._arange(length - 1), self._arange(common, length - 1)])
        second = self._arange(len(positions)) >= length - 1
        sees = (positions <= positions[:, None]) & (
            (second == second[:, None]) | (positions < common)
        )
        logprobs = self._model(
            torch.cat([ids[:, 0, :-1], ids[:, 1, common:-1]], 1),
            position_ids=positions[None],
            attention_mask=sees[None, None],
            use_cache=False,
        ).logits.log_softmax(-1)
        places = [(~second).nonzero()[:, 0], (second | (positions < common)).nonzero()[:, 0]]
        pair = self._arange(count)[:, None]
        return torch.stack(
            [logprobs[pair, at, ids[:, i, 1:]].sum(1) for i, at in enumerate(places)], 1
        )

    def forget(self) -> None:
        self._document = transformers.DynamicCache()

    def _padded(self, prompts: list[Tokens], steps: int) -> list[Tokens]:
        """A left-padded batch, in which each row has a copy of the document's cache."""
        held, width = self._document.get_seq_length(), max(map(len, prompts))
        cache = copy.deepcopy(self._document)
        cache.batch_repeat_interleave(len(prompts))
        ids = self._tensor([[0] * (width - len(prompt)) + prompt for prompt in prompts])
        real = self._ones(len(prompts), held + width + steps, dtype=torch.long)
        for row, prompt in enumerate(prompts):
            real[row, held : held + width - len(prompt)] = 0
        positions = (real.cumsum(1) - 1).clamp(min=0)

        picked = []
        for end in range(held + width, held + width + steps):
            ids = self._pick(ids, positions[:, end - ids.shape[1] : end], real[:, :end], cache, 1)
            picked.append(ids)
        return torch.cat(picked, 1).tolist()

    def _in_one_row(self, prompts: list[Tokens], steps: int) -> list[Tokens]:
        """All the questions after one copy of the document, kept apart by the mask."""
        held, cache = self._document.get_seq_length(), copy.deepcopy(self._document)
        lengths, rows = self._tensor(list(map(len, prompts))), self._arange(len(prompts))
        ids = self._tensor([[token for prompt in prompts for token in prompt]])
        positions = held + self._tensor([i for prompt in prompts for i in range(len(prompt))])
        owners, last = rows.repeat_interleave(lengths), lengths.cumsum(0) - 1

        picked = []
        for step in range(steps):
            new = ids.shape[1]
            sees_own = (owners == owners[-new:, None]).tril(len(owners) - new)
            sees = torch.cat([self._ones(new, held, dtype=torch.bool), sees_own], 1)
            ids = self._pick(ids, positions[None], sees, cache, last)
            picked.append(ids)
            positions, owners, last = held + lengths + step, torch.cat([owners, rows]), rows
        return torch.cat(picked).T.tolist()

    def _pick(
        self,
        ids: torch.Tensor,
        positions: torch.Tensor,
        mask: torch.Tensor,
        cache: transformers.DynamicCache,
        logits_to_keep: int | torch.Tensor,
    ) -> torch.Tensor:
        """The mask is [rows, keys] of integers, or [queries, keys] of booleans for one row."""
        return self._model(
            ids,
            position_ids=positions,
            attention_mask=mask[None, None] if mask.dtype == torch.bool else mask,
            cache=cache,
            logits_to_keep=logits_to_keep,
        ).logits.argmax(-1)
