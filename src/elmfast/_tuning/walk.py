"""The search along one setting that comes in whole steps, such as the powers of a factor."""

from collections.abc import Callable


def walk(cost: Callable[[int], float], start: int, allowed: range, gains: tuple[float, float]) -> int:
    """Go up while each step lowers the cost by the first gain, and then down by the second. Returns the last place.

    A negative gain prefers that direction where the cost is level. `cost` should keep its results.
    """
    place, lowest = start, cost(start)
    for direction, gain in zip((1, -1), gains, strict=True):
        while place + direction in allowed and cost(place + direction) < lowest - gain:
            place += direction
            lowest = min(lowest, cost(place))
    return place
