"""Counts the work that schemas cause, and lists the keywords that could not be honoured."""

from chatcodec.base.errors import LimitError, RequestError
from chatcodec.base.limits import Limits

from .document import Document, Subschema


class Budget:
    """The steps that may still be taken, each of a few microseconds. All the schemas of one request share one.

    It starts with `Limits.schema_nodes`, or with one part in `parts` of that.
    """

    def __init__(self, limits: Limits, parts: int = 1) -> None:
        self.limits = limits
        self.left = limits.schema_nodes // parts

    def spend(self, work: int, path: str = "the request") -> None:
        self.left -= work
        if self.left < 0:
            raise LimitError(
                f"{path}: it takes more work than Limits.schema_nodes ({self.limits.schema_nodes:,}) allows; "
                "simplify the schemas' `$ref`s, patterns and alternatives, or raise that limit"
            )


class Walk:
    """One pass over a document. `owner` starts each note; if `strict`, what would be a note is an error."""

    def __init__(self, document: Document, budget: Budget, owner: str = "", strict: bool = False) -> None:
        self.document = document
        self.budget = budget
        self.notes: dict[str, None] = {}
        self._owner = owner
        self._strict = strict

    def spend(self, work: int) -> None:
        self.budget.spend(work, self.document.path)

    def cannot_enforce(self, sub: Subschema, keyword: str, reason: str = "it makes too large a grammar") -> None:
        if self._strict:
            raise RequestError(f"`{keyword}` cannot be enforced: {reason}. Remove it, or turn `strict` off", sub.path)
        self.note(sub, f"`{keyword}` is not enforced: {reason}")

    def note(self, sub: Subschema, text: str) -> None:
        place = sub.path.removeprefix(self.document.path).lstrip(".")
        self.notes[f"{self._owner}{', at ' * bool(place)}{place}: {text}"] = None

    def follow(self, sub: Subschema) -> Subschema | None:
        """The target of the subschema's `$ref`. None, with a note, if that lies in another document."""
        self.spend(1)
        if (target := sub.target()) is None:
            self.cannot_enforce(sub, "$ref", "other documents are not fetched")
        return target
