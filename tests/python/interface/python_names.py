"""The Python part of the listing. Annotations are left to the type checker."""

import dataclasses
import importlib.util
import inspect
import pkgutil
import re
import sys
import typing
from unittest import mock

MODULES = ["kvfork", "kvfork.integrations.lm_eval", "kvfork.integrations.ray"]
# What a program that embeds the server needs. Its package exports nothing.
SERVER = ["access.Access", "app.create_app", "limits.Limits", "running.Server", "running.listen"]
# The language defines these, so only their presence is listed.
PROTOCOLS = ["__enter__", "__exit__", "__getitem__", "__iter__", "__len__"]
# Only a model makes these.
NOT_CONSTRUCTED = ["Branches", "Document", "Library", "LibraryDocument", "Model", "Prefix"]


class _StandIns:
    """Imports Ray and the harness as mocks: a signature needs neither."""

    def find_spec(self, name, path, target=None):
        if name.partition(".")[0] in ("lm_eval", "pyarrow", "ray"):
            return importlib.util.spec_from_loader(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return mock.MagicMock(__path__=[], TemplateLM=object)

    def exec_module(self, module):
        pass


def describe():
    sys.meta_path.insert(0, _StandIns())
    listing = {}
    for module in map(importlib.import_module, MODULES):
        for name in sorted(module.__all__):
            listing |= _describe(f"{module.__name__}.{name}", getattr(module, name))
    for name in SERVER:
        listing |= _describe(f"kvfork.server.{name}", pkgutil.resolve_name(f"kvfork.server.{name}"))
    return listing


def _describe(name, value):
    if inspect.isclass(value):
        return _describe_class(name, value)
    return {f"{name}()": _parameters(value)} if callable(value) else {name: []}


def _describe_class(name, cls):
    if typing.is_typeddict(cls):
        return {f"dict {name}": list(cls.__annotations__)}
    # A base in a private module only holds some of the class's own members.
    parts = [base for base in cls.__mro__[1:] if re.match(r"kvfork.*\._", base.__module__)]
    bases = [base.__name__ for base in cls.__mro__[1:] if base not in (*Exception.__mro__, *parts)]
    facts, methods = [f"extends {base}" for base in bases], {}
    if dataclasses.is_dataclass(cls):
        facts.append("is a dataclass")
    attributes = {*inspect.get_annotations(cls), *_set_on_self(cls)}
    inherited = {member: None for member in PROTOCOLS if hasattr(cls, member)}
    inherited |= {member: value for part in parts for member, value in vars(part).items()}
    for member, value in sorted({**inherited, **vars(cls)}.items()):
        function = getattr(value, "__func__", value)
        if member in PROTOCOLS:
            facts.append(f"has {member}")
        elif member == "__init__" and cls.__name__ not in NOT_CONSTRUCTED:
            methods[f"{name}()"] = _parameters(function)
        elif inspect.isfunction(function) and not member.startswith("_"):
            methods[f"{name}.{member}()"] = _parameters(function)
        else:
            attributes.add(member)
    facts += [f".{each}" for each in sorted(attributes) if not each.startswith("_")]
    return {f"class {name}": facts, **methods}


def _set_on_self(cls):
    return re.findall(r"^ +self\.(\w+)(?:: .+)? = ", inspect.getsource(cls), re.MULTILINE)


def _parameters(function):
    """Those that may be given by position have their number."""
    every = inspect.signature(function).parameters.values()
    lines = []
    for number, each in enumerate((p for p in every if p.name not in ("self", "cls")), start=1):
        if each.kind is each.VAR_KEYWORD:
            lines += _keywords(function, each)
        elif each.kind is each.VAR_POSITIONAL:
            lines.append(f"{number}: any more")
        else:
            place = "" if each.kind is each.KEYWORD_ONLY else f"{number}: "
            default = " (required)" if each.default is each.empty else f" = {each.default!r}"
            lines.append(place + each.name + default)
    return lines


def _keywords(function, parameter):
    """`**settings: Unpack[Keys]` takes the keys of that TypedDict."""
    if not (unpacked := re.fullmatch(r"Unpack\[(\w+)\]", str(parameter.annotation))):
        return ["other keywords"]
    keys = inspect.unwrap(function).__globals__[unpacked[1]]
    if keys.__name__ == "GenerationSettings":
        return ["the keys of GenerationSettings"]
    return list(keys.__annotations__)
