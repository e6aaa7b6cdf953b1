"""Progress bars for `verbose=True`. Loops report through `progress`, and need not know whether anybody watches."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
_watched = ContextVar("watched", default=False)


@contextmanager
def show_progress(verbose: bool) -> Iterator[None]:
    token = _watched.set(bool(verbose) or _watched.get())
    try:
        yield
    finally:
        _watched.reset(token)


def progress(items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
    if not _watched.get():
        return items
    from tqdm.auto import tqdm  # slow to import

    return tqdm(items, desc=label, total=total, leave=None)
