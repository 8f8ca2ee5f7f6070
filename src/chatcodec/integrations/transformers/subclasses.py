"""Makes the class of a wrapped object: a subclass of its own class, under the same name, with our methods mixed in.

All that a wrapped object holds is in its `__dict__`, as transformers put it there. So it pickles and saves as before.
"""

import copy
import re
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from chatcodec.base.errors import RequestError
from chatcodec.base.limits import DEFAULT_LIMITS, Limits
from chatcodec.formats.records import Format

has_generation_block = re.compile(r"\{%-?\s*generation\s*-?%\}").search
_COMMENT = "{#+ chatcodec finds the assistant's turns, with no {% generation %} block. #}"
_END = re.compile(r"(?:\r\n|\r|\n)?\Z")
"""Jinja drops one final newline, so the comment goes before it. Its `+` keeps any indent before it."""


class ArgumentError(RequestError, ValueError):
    """What transformers reports as a ValueError, which its callers catch."""


class Settings(NamedTuple):
    format: Format | None = None
    limits: Limits = DEFAULT_LIMITS


class Wrapped:
    """What wrapped tokenizers and processors share."""

    plain_class: type
    mixin: type

    @property
    def chat_template(self) -> Any:
        """The maker's template and a comment. TRL looks for a generation block in the text before it asks for masks."""
        templates = _each(_commented, own := vars(self).get("chat_template"))
        if isinstance(own, dict):  # The caller may go on to change it in place.
            own.update(templates)
            return own
        return templates

    @chat_template.setter
    def chat_template(self, value: Any) -> None:
        vars(self)["chat_template"] = copy.copy(value)

    def save_pretrained(self, *arguments: Any, **options: Any) -> Any:
        """Writes just what the original would."""
        plain = _as(self.plain_class, self)
        plain.chat_template = _each(uncommented, self.chat_template)
        return plain.save_pretrained(*arguments, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return _blank, (self.plain_class, self.mixin), vars(self)


def rewrapped(obj: Any, mixin: type) -> Any:
    """An object of the wrapped class that shares the attributes of `obj`."""
    return _as(_subclass(obj.plain_class if isinstance(obj, Wrapped) else type(obj), mixin), obj)


def uncommented(source: str) -> str:
    return source.replace(_COMMENT, "")


def _commented(source: str) -> str:
    return source if has_generation_block(source) else _END.sub(lambda end: _COMMENT + end[0], source, count=1)


def _each(change: Callable[[str], str], templates: Any) -> Any:
    if isinstance(templates, dict):
        return {name: _each(change, source) for name, source in templates.items()}
    return change(templates) if templates and isinstance(templates, str) else templates


def _as(kind: type, obj: Any) -> Any:
    made: Any = object.__new__(kind)
    vars(made).update(vars(obj))
    return made


def _blank(plain: type, mixin: type) -> Any:
    return object.__new__(_subclass(plain, mixin))


@cache
def _subclass(plain: type, mixin: type) -> type:
    """Some processors prepare a conversation and then call `ProcessorMixin`, so our methods go just before that."""
    from transformers import ProcessorMixin

    is_between = issubclass(plain, ProcessorMixin) and plain is not ProcessorMixin
    bases = (plain, type(mixin.__name__, (mixin, ProcessorMixin), {})) if is_between else (mixin, plain)
    shared = {name: vars(Wrapped)[name] for name in ("save_pretrained", "__reduce__")}
    return type(plain.__name__, bases, {"plain_class": plain, "mixin": mixin, **shared})
