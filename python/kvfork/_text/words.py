"""Where words begin and end, in scripts that part them with spaces and in those that do not."""

import re
import unicodedata
from collections.abc import Iterator

# Thai, Lao, Tibetan, Myanmar, Khmer, Tai, Balinese, Chinese, Japanese, Yi and Javanese, and
# full-width punctuation.
UNSPACED = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u1950-\u1aaf\u1b00-\u1b7f\u2e80-\u2fdf\u3001-\u312f\u31a0-\u31ff\u3400-\u9fff"
    "\ua000-\ua4cf\ua980-\ua9df\uf900-\ufaff\uff01-\uff0f\uff1a-\uff1f\uff5b-\uff9f\U00020000-\U000323af]"
)
_BETWEEN_SPACES = re.compile(r"\S+")
_CLOSES_A_WORD = re.compile(
    r"[.,;:!?%…)\]}”’»।॥،؛؟۔։።]+(?!\w)|(['’](s|t|d|m|re|ve|ll)|n['’]t)\b", re.I
)
# A bracket or an opening quote, a hyphen or a slash after a word, and an elision such as "l'".
_OPENS_A_WORD = re.compile(r"""([(\[{“‘«„¿¡$£¥₹]|(\s|^)["']|\w[-/]|\b([cdjlmnst]|qu)['’])$""", re.I)
_NEAR = 20


def is_unspaced(character: str) -> bool:
    return bool(UNSPACED.match(character))


def separator_between(context: str, text: str) -> str:
    """What a writer would put between the two: a space, or nothing."""
    last, first = context[-1:], text[:1]
    if not (last.strip() and first.strip()) or _OPENS_A_WORD.search(context[-_NEAR:]):
        return ""
    if _CLOSES_A_WORD.match(text) or (first == '"' and context.count('"') % 2):
        return ""
    in_unspaced_text = is_unspaced(first) and UNSPACED.search(context[-_NEAR:])
    return "" if is_unspaced(last) or in_unspaced_text else " "


def joined_words(words: list[str]) -> str:
    """With spaces, but for punctuation and clitics that are words by themselves."""
    text = before = ""
    for word in filter(None, words):
        opens = before and _OPENS_A_WORD.fullmatch(before)
        closes = word == '"' or _CLOSES_A_WORD.fullmatch(word)
        edges = before[-1:] + word[0]
        is_in_doubt = opens or closes or UNSPACED.search(edges) or len(edges.strip()) < 2
        text += (separator_between(text, word) if is_in_doubt else " ") + word
        before = word
    return text


def letters_meet(context: str, text: str) -> bool:
    """Whether the two, joined as they are, may run two words together."""
    ends_in_letter = bool(context) and unicodedata.category(context[-1])[0] in "LM"
    return ends_in_letter and text[:1].isalpha() and bool(separator_between(context, text))


def word_spans(text: str) -> Iterator[tuple[int, int]]:
    """Words are split at whitespace, and by character in a script that has none between them.

    Marks and punctuation stay with their word.
    """
    for run in _BETWEEN_SPACES.finditer(text):
        start = run.start()
        if UNSPACED.search(run.group()):
            letter = ""  # The last one so far.
            for at in range(*run.span()):
                if unicodedata.category(text[at])[0] not in "LN":
                    continue
                if letter and (is_unspaced(letter) or is_unspaced(text[at])):
                    cut = at
                    while unicodedata.category(text[cut - 1]) in ("Ps", "Pi"):  # Opening brackets.
                        cut -= 1
                    yield start, cut
                    start = cut
                letter = text[at]
        yield start, run.end()
