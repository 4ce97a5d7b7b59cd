"""Work that goes on for as long as a producer's attempt does."""

import threading
from contextlib import contextmanager
from typing import Callable, Iterable, Iterator, TypeVar

Subject = TypeVar("Subject")


@contextmanager
def alongside(
    work: Callable[[Subject, threading.Event], None], subjects: Iterable[Subject]
) -> Iterator[None]:
    """A thread for each subject. At the block's end it sets their event, and waits for them."""
    is_over = threading.Event()
    threads = [threading.Thread(target=work, args=(each, is_over)) for each in subjects]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        is_over.set()
        for thread in threads:
            thread.join()
