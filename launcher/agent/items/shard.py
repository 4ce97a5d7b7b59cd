"""What an attempt does for its item."""

import os
import time

from .. import files
from ..attempt.folder import Attempt, ItemCare
from ..specs import ItemsSpec
from .copies import Copy
from .watch import CHANGED, open_book

NAME_FILE = ".item"  # in the shard's output folder, for the tasks that follow


class ShardItem(ItemCare):
    def __init__(self, attempt: Attempt, spec: ItemsSpec) -> None:
        self._attempt, self._book = attempt, open_book(spec)
        self._item = self._book.item(attempt.shard)
        self._copy, self.source, self._look_at = Copy(spec, self._item), self._item.source, 0.0
        self.folder, self._is_on_host = self._copy.folder, spec.is_on_host

    def is_dropped(self) -> bool:
        return self._book.is_dropped(self._item.number)

    def hand_over(self) -> bool:
        name = os.fsencode(self._item.name)
        try:
            files.write(self._attempt.path("item"), name + b"\0")
            files.write(f"{self._attempt.output}/{NAME_FILE}", name)
            if self._is_on_host:
                self._copy.detach()
            return self._copy.is_intact() or self._fail("its item changed before its shard began")
        except OSError as error:
            return self._fail(f"its item cannot be handed over: {error}")

    def tick(self) -> None:
        if time.monotonic() >= self._look_at:
            self._look_at = time.monotonic() + 2
            if self.is_dropped():
                self._fail("its item changed, so this shard is dropped")

    def check(self) -> None:
        try:
            if not self._copy.is_intact(may_lack_files=True) or self._copy.original_has_changed():
                self._fail(CHANGED)
        except OSError as error:
            self._fail(f"its item cannot be checked for changes: {error}")

    def release(self) -> None:
        self._copy.release()

    def _fail(self, reason: str) -> bool:
        self._attempt.fail("item", reason, exit_code=1, final=1)
        return False
