"""A request's `stop` strings, found in text that comes in chunks. Any chunking gives the same text."""

from collections.abc import Sequence


class Stops:
    """The stop that is first to be complete wins. Text that may be the start of one is held back."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self._starts = {stop[:end] for stop in stops for end in range(1, len(stop))}
        self._longest = max(map(len, stops), default=0)
        self._held = ""
        self.found: str | None = None

    def feed(self, chunk: str) -> str:
        """The text that is now known to come before any stop."""
        if not self._stops:
            return chunk
        text = self.release() + chunk
        if matches := [(at + len(stop), at, stop) for stop in self._stops if (at := text.find(stop)) >= 0]:
            _, at, self.found = min(matches)
            return text[:at]
        places = range(max(len(text) - self._longest, 0), len(text))
        cut = next((at for at in places if text[at:] in self._starts), len(text))
        self._held = text[cut:]
        return text[:cut]

    def release(self) -> str:
        """What was held back, now that no text follows it."""
        held, self._held = self._held, ""
        return held
