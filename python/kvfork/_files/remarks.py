"""Notes and warnings about a file that is being read."""

from collections.abc import Callable


class Remarks:
    """Makes each once, however many of the file's lines call for it."""

    def __init__(
        self, name: str, tell: Callable[[str], None], doubt: Callable[[str], None]
    ) -> None:
        self.name = name
        self._tell, self._doubt = tell, doubt
        self._said: set[str] = set()

    def note(self, remark: str) -> None:
        self._say(self._tell, remark)

    def warn(self, doubt: str, line: int | None = None) -> None:
        self._say(self._doubt, doubt, line)

    def _say(self, say: Callable[[str], None], remark: str, line: int | None = None) -> None:
        if remark not in self._said:
            self._said.add(remark)
            say(f"{self.name}, line {line}: {remark}" if line else f"{self.name}: {remark}")
