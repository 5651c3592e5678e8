"""What many tests share."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import tiny_models
import tokenizers

DOC = tiny_models.prose(450)  # About 600 tokens.
QUESTION = "Who repaired the mill?"
# Enough tokens to tell two results apart, whatever a random model thinks of ending.
BRIEF = {"max_new_tokens": 8, "ignore_eos": True}
AWKWARD = [" ", "  ", "\n", "\n\n", "book", "'s", "'", "1874", "é", "東京", "🙂", ".", "\t", "\r\n"]
AWKWARD += [" " * 50, "0" * 40, "\n" + " " * 70, " the", " note"]


def reference_tokenizer(folder):
    """The folder's tokenizer, with none of kvfork's code around it."""
    return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))


def bits(result):
    """A result's tokens and exact log-probabilities, as JSON would carry them."""
    assert result.token_ids
    return [result.token_ids, [value.hex() for value in result.logprobs]]


def computed(model, work):
    """What `work` returns, and how many tokens went through the layers meanwhile."""
    before = model.stats().computed_tokens
    result = work()
    return result, model.stats().computed_tokens - before


def run_python(code, *arguments, environment=None):
    """Runs `code` in a new process, and returns the JSON that it prints."""
    preamble = f"import json, sys; sys.path.append({str(Path(__file__).parent)!r}); import kvfork\n"
    finished = subprocess.run(
        [sys.executable, "-c", preamble + textwrap.dedent(code), *map(str, arguments)],
        env=os.environ | (environment or {}),
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout)


_CAPPED = """
import resource
for limit, most in [(resource.RLIMIT_DATA, 1_500_000_000), (resource.RLIMIT_CPU, 120)]:
    resource.setrlimit(limit, (most, most))
module, outcomes = __import__(sys.argv[1]), {}
for name, call in module.capped_calls(*sys.argv[2:]):
    print(name, file=sys.stderr, flush=True)  # The last one names the call that was killed.
    try:
        call()
        outcomes[name] = "no error"
    except Exception as error:
        outcomes[name] = f"{type(error).__name__}: {error}"
print(json.dumps(outcomes))
"""


def outcomes_under_caps(module, *arguments):
    """How each of `module.capped_calls(*arguments)` ends, in one process with capped memory and
    processor time."""
    threads = {"RAYON_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # Their stacks count too.
    folder = {"PYTHONPATH": str(Path(sys.modules[module].__file__).parent)}
    return run_python(_CAPPED, module, *arguments, environment=threads | folder)
