"""Progress bars for `verbose=True`. Loops report through `progress`, and need not know whether anybody watches."""

from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
_watched = ContextVar("watched", default=False)


@contextmanager
def show_progress(verbose: bool, label: str = "fit") -> Iterator[None]:
    """One bar for the whole job, which stays. The bars of its loops come and go beneath it."""
    if not verbose or _watched.get():
        yield
        return
    from tqdm.auto import tqdm  # slow to import

    token = _watched.set(True)
    try:
        with tqdm(desc=label, total=1, bar_format="{l_bar}{bar}| {elapsed}") as bar:
            yield
            bar.update()
    finally:
        _watched.reset(token)


def is_watched() -> bool:
    return _watched.get()


def progress(items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
    if not _watched.get() or (isinstance(items, Sized) and len(items) < 2):
        return items
    from tqdm.auto import tqdm

    return tqdm(items, desc=label, total=total, leave=False)
