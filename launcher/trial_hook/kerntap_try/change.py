"""What a change tells the launcher: the edits that it stands for, or why it does not apply."""

from __future__ import annotations

import json
from typing import Literal, NamedTuple

from . import tell_launcher


class Edit(NamedTuple):
    """The edit to the user's source that has the same effect as what the hook did."""

    file: str | None
    line: int | None
    # Where the code goes: before or after the statement, around it, among a call's arguments, or anywhere earlier.
    place: Literal["before", "after", "around", "arguments", "earlier"]
    instruction: str
    code: str


class Change:
    """A change counts as applied if any process has applied it anywhere."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._sent: set[str] = set()

    def applied(self, edit: Edit | None) -> None:
        self._send({"event": "applied", "edit": edit and edit._asdict()})

    def skipped(self, reason: str) -> None:
        self._send({"event": "skipped", "reason": reason})

    def _send(self, event: dict[str, object]) -> None:
        text = json.dumps({"change": self.name, **event})
        if text not in self._sent:
            self._sent.add(text)
            tell_launcher(text)
