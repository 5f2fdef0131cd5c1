"""How the last attempt of each `once` went. Kept apart, so that a full store cannot repeat a migration."""

from supervisor.cluster.messages import StoreError

_MAX_NOTES = 10_000


class Notes:
    """A release of None holds the notes that outlive releases."""

    def __init__(self) -> None:
        self._by_release: dict[int | None, dict[str, str]] = {}

    def read(self, release: int | None, name: str) -> str | None:
        return self._by_release.get(release, {}).get(name)

    def write(self, release: int | None, name: str, failure: str) -> None:
        notes = self._by_release.setdefault(release, {})
        if name not in notes and len(notes) >= _MAX_NOTES:
            raise StoreError("limit", f"once() keeps at most {_MAX_NOTES} names: use state.set_if_absent()")
        notes[name] = failure

    def forget(self, release: int) -> None:
        self._by_release.pop(release, None)
