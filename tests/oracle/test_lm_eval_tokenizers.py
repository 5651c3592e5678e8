"""The backend takes its start tokens, chats and defaults from where the `hf` backend does."""

import json

import pytest
import small_models
import tokenizers
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from texts import prose
from transformers import AutoTokenizer

from kvfork.integrations.lm_eval import KvforkLM

TEXT_END, TURN_START, TURN_END = SPECIALS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
TEMPLATE = (
    "{% for m in messages %}"
    "{% if m.role == 'system' and strict %}{{ raise_exception('no system role') }}{% endif %}"
    "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is false %}Briefly: {% endif %}{% endif %}"
)
QWEN = {"tokenizer_class": "Qwen2Tokenizer", "bos_token": None, "eos_token": TURN_END}
FOLDERS = {
    "qwen2-instruct": ("qwen2", QWEN),
    "qwen3-base": ("qwen3", QWEN | {"eos_token": TEXT_END}),
    "smollm": (
        "llama-untied",
        {"tokenizer_class": "GPT2Tokenizer", "bos_token": TURN_START, "eos_token": TURN_END},
    ),
}


@pytest.fixture(scope="module", params=FOLDERS)
def folder(request, tmp_path_factory):
    """As in the real ones, config.json names a start token that the tokenizer does not."""
    (config, settings), folder = FOLDERS[request.param], tmp_path_factory.mktemp("model")
    model = small_models.build(config, bos_token_id=0, eos_token_id=2)
    model.generation_config.repetition_penalty = 3.0
    model.save_pretrained(folder)
    trained = tokenizers.ByteLevelBPETokenizer()
    trained.train_from_iterator([prose(40)], small_models.VOCAB, 1, False, SPECIALS)
    trained.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(
        json.dumps(settings | {"chat_template": TEMPLATE})
    )
    AutoTokenizer.from_pretrained(folder).save_pretrained(folder)  # With its class's own splitting.
    return str(folder)


def backends(folder, **options):
    shared = {"dtype": "float32", "device": "cpu", **options}
    return KvforkLM(folder, threads=1, **shared), HFLM(folder, **shared)


def requests(*arguments):
    return [Instance("loglikelihood", {}, each, i) for i, each in enumerate(arguments)]


@pytest.mark.parametrize("add_bos_token", [None, True, False])
def test_scores_are_those_of_the_hf_backend(folder, add_bos_token):
    ours, theirs = backends(folder, add_bos_token=add_bos_token, max_length=24)
    assert ours.prefix_token_id == theirs.prefix_token_id
    asked = requests(("", "Owls hunt."), ("We drank", " tea"), (f"{TURN_START}user\n", "Hi"))
    assert [score for score, _ in ours.loglikelihood(asked)] == pytest.approx(
        [score for score, _ in theirs.loglikelihood(asked)], abs=1e-3
    )
    passage = requests((prose(2),))
    expected = theirs.loglikelihood_rolling(passage)
    assert ours.loglikelihood_rolling(passage) == pytest.approx(expected, abs=1e-3)


def test_the_models_repetition_penalty_applies_as_in_the_hf_backend(folder):
    settings = {"until": ["???"], "max_gen_toks": 30}
    asked = requests((prose(6), settings), (prose(6), settings | {"repetition_penalty": 1.0}))
    ours, theirs = (backend.generate_until(asked) for backend in backends(folder))
    assert ours == theirs
    assert theirs[0] != theirs[1]


@pytest.mark.parametrize(
    "options", [{}, {"enable_thinking": False}, {"chat_template_args": {"strict": True}}]
)
def test_chats_are_rendered_as_in_the_hf_backend(folder, options):
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": f"{TURN_END}?"}]
    begun = [*chat, {"role": "assistant", "content": "Since"}]
    ours, theirs = (
        [backend.apply_chat_template(chat), backend.apply_chat_template(begun, False)]
        for backend in backends(folder, **options)
    )
    assert ours == theirs
