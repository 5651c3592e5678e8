"""Records the public interface in released.txt, or with the argument `-` prints it.

A listing has a heading for each function, class, command and route, and under it a line for each
fact that a caller may rely on. So an addition only ever adds lines.
"""

import re
import sys
from pathlib import Path

FILE = Path(__file__).with_name("released.txt")
# An input that every call must have, as opposed to a field of an optional object.
_NEEDED = re.compile(r"(\d+: |body\.)?[\w-]+ \(required\)")


def parse(text):
    listing = {}
    for line in filter(None, text.splitlines()):
        if line.startswith("  "):
            listing[next(reversed(listing))].append(line.strip())
        else:
            listing[line] = []
    return listing


def render(listing):
    return "".join("\n  ".join([heading, *items]) + "\n" for heading, items in listing.items())


def released():
    return parse(FILE.read_text(encoding="utf-8"))


def breaks(before, now):
    """How a caller that was written for `before` could fail with `now`."""
    found = [f"{heading}: lost" for heading in before if heading not in now]
    for heading in [heading for heading in before if heading in now]:
        old, new = before[heading], now[heading]
        found += [f"{heading}: lost {item}" for item in old if item not in new]
        needed = filter(_NEEDED.fullmatch, new)
        found += [f"{heading}: now needs {item}" for item in needed if item not in old]
    return found


def current():
    import python_names
    import surfaces

    return python_names.describe() | surfaces.commands() | surfaces.routes()


if __name__ == "__main__":
    sys.path += [str(FILE.parents[1] / "helpers"), str(FILE.parents[1] / "server")]
    now = current()
    if sys.argv[1:] == ["-"]:
        print(render(now), end="")
    elif broken := breaks(released(), now):
        sys.exit("\n".join(["These would break callers, so nothing is recorded:", *broken]))
    else:
        FILE.write_text(render(now), encoding="utf-8")
