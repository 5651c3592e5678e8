"""A few made-up rows in the place of each data set that the manual names.

`datasets` takes a folder of that name before it asks the Hub, so the examples run as written.
"""

import json

_PASSAGES = [{"text": "Once upon a time"}, {"text": "The ferry crossed the river"}]
_SUMS = [
    {
        "question": f"What is {n} plus 1?",
        "choices": {"text": [str(n + 1), str(n + 7)], "label": ["A", "B"]},
        "answerKey": "A",
    }
    for n in range(8)
]


def write_data_sets(folder):
    """Writes them into a working folder, and returns the variables that keep `datasets` there."""
    _write_rows(folder / "lambada_test.jsonl", _PASSAGES)
    _write(folder / "EleutherAI/lambada_openai", "default", test=_PASSAGES)
    splits = {"train": _SUMS[:6], "validation": _SUMS[6:7], "test": _SUMS[7:]}
    _write(folder / "allenai/ai2_arc", "ARC-Easy", **splits)
    return {"HF_DATASETS_OFFLINE": "1", "HF_DATASETS_CACHE": str(folder / "datasets-cache")}


def _write(folder, name, **splits):
    folder.mkdir(parents=True)
    for split, rows in splits.items():
        _write_rows(folder / f"{split}.jsonl", rows)
    files = [{"split": split, "path": f"{split}.jsonl"} for split in splits]
    card = {"configs": [{"config_name": name, "data_files": files}]}
    (folder / "README.md").write_text(f"---\n{json.dumps(card)}\n---\n")


def _write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
