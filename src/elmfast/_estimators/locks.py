"""One lock for each model, so that `partial_fit` may be called from several threads."""

import os
from threading import RLock
from weakref import WeakKeyDictionary

_locks: WeakKeyDictionary[object, RLock] = WeakKeyDictionary()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_locks.clear)  # the threads that held them are gone


def lock_of(model: object) -> RLock:
    """Calls that read a model's state and then replace it take turns. A lock in the model could not be pickled."""
    return _locks.setdefault(model, RLock())
