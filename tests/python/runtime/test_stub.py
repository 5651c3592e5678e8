"""_native.pyi against the stub that nanobind derives from the extension itself.

Ours is written apart, because it can say more where a binding takes or gives a bare Python object.
"""

import ast
import re
from pathlib import Path

import pytest
from nanobind.stubgen import StubGen

import kvfork
from kvfork import _native

STUB = Path(kvfork.__file__).with_name("_native.pyi").read_text(encoding="utf-8")
# The types that say nothing in nanobind's stub, or are spelled another way there.
VAGUE = {"object": r".*", "object | None": r".*", "list": r"list\[.*\]"}
RESPELLINGS = [
    (r"Annotated\[(NDArray\[[\w.]+\]), dict\([^\]]*\)\]", r"\1"),
    (r"\b(numpy|np|pathlib|kvfork\._native)\.", ""),
    (r"\b_Path\b", "str | os.PathLike"),
]


def declarations(body, scope=""):
    """For each name, its signature without types, and then its types."""
    found = {}
    for node in body:
        if isinstance(node, ast.ClassDef):
            found[scope + node.name] = [("class", [])]
            found |= declarations(node.body, f"{node.name}.")
        elif isinstance(node, ast.AnnAssign):
            found[scope + node.target.id] = [("constant", [spelling(node.annotation)])]
        elif isinstance(node, ast.FunctionDef):
            parameters = [each for each in ast.walk(node.args) if isinstance(each, ast.arg)]
            types = [spelling(each.annotation) for each in parameters if each.annotation]
            for each in parameters:
                each.annotation = None
            shape = " ".join(map(ast.unparse, [*node.decorator_list, node.args]))
            found.setdefault(scope + node.name, []).append(
                (shape, [*types, spelling(node.returns)])
            )
    return found


def spelling(annotation):
    text = ast.unparse(annotation)
    for pattern, replacement in RESPELLINGS:
        text = re.sub(pattern, replacement, text)
    return text


def agree(ours, theirs):
    return [shape for shape, _ in ours] == [shape for shape, _ in theirs] and all(
        re.fullmatch(VAGUE.get(their_type, re.escape(their_type)), our_type)
        for (_, our_types), (_, their_types) in zip(ours, theirs, strict=True)
        for our_type, their_type in zip(our_types, their_types, strict=True)
    )


def differences(stub):
    generator = StubGen(_native)
    generator.put(_native)
    ours, theirs = (declarations(ast.parse(text).body) for text in (stub, generator.get()))
    return {
        name: {"stub": ours.get(name), "extension": theirs.get(name)}
        for name in ours.keys() | theirs.keys()
        if not agree(ours.get(name, []), theirs.get(name, []))
    }


def test_the_stub_describes_the_extension():
    assert differences(STUB) == {}


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("version", "def version() -> str: ...", ""),
        ("version", "def version() -> str", "def version() -> int"),
        ("other", "def version()", "def other() -> str: ...\ndef version()"),
        ("Prompt.__init__", "prefix_length", "length"),
        ("GenerationRequest.__init__", "top_p: float = 1.0", "top_p: float = 0.9"),
        ("Prefix.nbytes", "@property\n    def nbytes", "def nbytes"),
    ],
)
def test_a_drift_is_noticed(name, old, new):
    assert name in differences(STUB.replace(old, new))
