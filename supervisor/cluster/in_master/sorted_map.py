"""An ordered map in which no operation touches more than a few hundred entries."""

from bisect import bisect_left, bisect_right

_LARGEST_LEAF = 512
_SMALLEST_LEAF = 64
_SCATTER = 157


class SortedMap[K: (str, int), V]:
    """Small dicts, each for one range of keys.

    One dict of a million keys stops the process for tens of milliseconds when it grows, and so does the
    garbage collector when it walks sorted lists of them. It skips dicts that hold only plain values.
    """

    __slots__ = ("_bounds", "_leaves")

    def __init__(self) -> None:
        self._bounds: list[K] = []  # _bounds[n] is the lowest key that belongs in _leaves[n + 1].
        self._leaves: list[dict[K, V]] = [{}]

    def get(self, key: K) -> V | None:
        return self._leaves[bisect_right(self._bounds, key)].get(key)

    def put(self, key: K, value: V) -> V | None:
        """Return the value that this replaces."""
        index = bisect_right(self._bounds, key)
        leaf = self._leaves[index]
        old = leaf.get(key)
        leaf[key] = value
        if len(leaf) > _LARGEST_LEAF:
            self._split(index)
        return old

    def pop(self, key: K) -> V:
        index = bisect_right(self._bounds, key)
        leaf = self._leaves[index]
        value = leaf.pop(key)
        if len(leaf) < _SMALLEST_LEAF and self._bounds:
            self._merge_with_next(max(index - 1, 0))
        return value

    def first(self, count: int) -> list[tuple[K, V]]:
        """The lowest entries: at most `count`, and at least one unless the map is empty."""
        leaf = self._leaves[0]
        return [(key, leaf[key]) for key in sorted(leaf)[:count]]

    def page(self, start: K) -> tuple[list[tuple[K, V]], K | None]:
        """Some entries from `start` on, in order, and where the next page starts."""
        index = bisect_right(self._bounds, start)
        leaf = self._leaves[index]
        keys = sorted(leaf)
        following = self._bounds[index] if index < len(self._bounds) else None
        return [(key, leaf[key]) for key in keys[bisect_left(keys, start) :]], following

    def _split(self, index: int) -> None:
        leaf = self._leaves[index]
        keys = sorted(leaf)
        # Equal halves would fill at the same pace, and then all split within one batch of writes.
        middle = len(keys) // 4 + len(self._leaves) * _SCATTER % (len(keys) // 2)
        halves = keys[:middle], keys[middle:]
        self._leaves[index : index + 1] = [{key: leaf[key] for key in half} for half in halves]
        self._bounds.insert(index, keys[middle])

    def _merge_with_next(self, index: int) -> None:
        self._leaves[index].update(self._leaves.pop(index + 1))
        del self._bounds[index]
        if len(self._leaves[index]) > _LARGEST_LEAF:
            self._split(index)
