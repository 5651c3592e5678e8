"""What the names of GGUF files say: a tag such as Q4_K_M, and the parts of a split model."""

import re
from collections import defaultdict
from collections.abc import Collection

DEFAULT_TAG = "Q4_K_M"

_PART = re.compile(r"-\d{5}-of-(\d{5})\.gguf$")
_TAG = re.compile(r"(?<![a-z0-9])(?:UD-)?(?:[IT]?Q\d|B?F16|F32|FP16|MXFP4)\w*", re.IGNORECASE)
_NOT_A_MODEL = re.compile(r"mmproj|imatrix|(^|/)mtp-", re.IGNORECASE)


def models_by_tag(files: Collection[str]) -> dict[str, list[str]]:
    """A file with no tag is its own. A split model is its first part, unless it is whole too."""
    found = defaultdict(list)
    for file in sorted(files):
        is_first = parts_of(file)[:1] == [file]
        is_spare = (whole := _PART.sub(".gguf", file)) != file and whole in files
        if is_first and not is_spare and not _NOT_A_MODEL.search(file):
            tags = _TAG.findall(file)
            found[usual_spelling(tags[-1]) if tags else file].append(file)
    return found


def usual_spelling(tag: str) -> str:
    """Only Unsloth's UD files end in _XL, so those need no UD. Its Q4_K_M is another file."""
    tag = tag.upper()
    return tag.removeprefix("UD-") if tag.endswith("_XL") else tag


def parts_of(file: str) -> list[str]:
    if not (part := _PART.search(file)):
        return [file]
    start, end = file[: part.start()], part[0][6:]
    return [f"{start}-{number:05}{end}" for number in range(1, int(part[1]) + 1)]
