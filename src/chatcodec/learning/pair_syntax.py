"""Learns how arguments are written one by one, from calls with one and two arguments and with each type of value.

List induction (`units.repetition`) on `f(<kqxa>Vqxa</><kqxb>Vqxb</>)` gives the pair `<{key}>{value}</>`. A value of
each other type is then put in the same place: what changes around it is a quote or a stated type.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any, Literal

from msgspec.structs import replace

from chatcodec.formats.records import Pairs, fill, split
from chatcodec.learning.samples import KEYS, VALUES
from chatcodec.learning.units import repetition, solid

type Render = Callable[[dict[str, Any]], str]
"""The text of one call with these arguments, or "" if the template refuses them."""

_KEY, _OTHER_KEY = KEYS
_VALUE, _OTHER_VALUE = VALUES[:2]
_SAMPLES: dict[str, tuple[Any, str]] = {
    "integer": (7391, "7391"),
    "number": (73.5, r"73\.5"),
    "boolean": (True, "true|True"),
    "null": (None, "null|None|none"),
    "array": ([_VALUE], rf"\[\s*(?:(?P<q>[^\s,][^\n,]*?){_VALUE}(?P=q)|{_VALUE})\s*\]"),
    "object": ({_OTHER_KEY: _VALUE}, rf"\{{\s*\W?{_OTHER_KEY}[^{{}}]*\}}"),
}
"""For each type, a value and how it may be spelled."""
_AWKWARD = "\"\\<&'\n"
_PYTHON_QUOTES = ("'", '"')


def learn_pairs(render: Render) -> Iterator[tuple[Pairs, str]]:
    """Readings of the pairs, likeliest first, each with the text that the one string argument is written as."""
    one, two = render({_KEY: _VALUE}), render({_KEY: _VALUE, _OTHER_KEY: _OTHER_VALUE})
    first = re.search(rf"(?s){_KEY}.*?{_VALUE}(?:.*{_KEY})?", two)
    second = re.search(rf"(?s){_OTHER_KEY}.*?{_OTHER_VALUE}(?:.*{_OTHER_KEY})?", two)
    if not first or not second or first.end() > second.start():
        return
    start, middle, end = two[: first.start()], two[first.end() : second.start()], two[second.end() :]
    _, opener, separator, closer, _ = repetition(split(start)[-1], middle, split(end)[0], solid(split(start)[0])[:1])
    if not separator and (comma := re.match(r",\s*", opener)):  # The first pair follows the name in one list.
        separator, opener = comma[0], opener[comma.end() :]
    written = opener + first[0] + closer
    head, found, tail = one.partition(written)
    if not found:
        return

    def pair(value: Any, key: str = _KEY) -> str:
        text = render({key: value})
        return text[len(head) : len(text) - len(tail)] if text.startswith(head) and text.endswith(tail) else ""

    string = written.replace(_KEY, "{key}").replace(_VALUE, "{value}")
    texts = {kind: pair(value) for kind, (value, _) in _SAMPLES.items()}
    spellings = {kind: _last(spelling, texts[kind]) for kind, (_, spelling) in _SAMPLES.items()}
    patterns = {
        kind: (hit.string[: hit.start()] + "{value}" + hit.string[hit.end() :]).replace(_KEY, "{key}")
        for kind, hit in spellings.items()
        if hit and _KEY in hit.string[: hit.start()]
    }
    spelled = {kind: hit[0] for kind, hit in spellings.items() if hit and kind in patterns}
    pairs = _quoted(string, patterns, separator, bracketed=tail.lstrip().startswith((")", "}")))
    false = _last("false|False", pair(False))
    escape = _escape(pair(_VALUE + _AWKWARD + _OTHER_VALUE))
    pairs = replace(
        pairs,
        words=(spelled.get("boolean", "true"), false[0] if false else "false", spelled.get("null", "null")),
        # A template that gets quotes wrong is not what its model learned from: the model writes Python.
        escape="backslash" if pairs.quoting != "strings" and escape == "none" else escape,
        escaped_keys="&amp;" in pair(_VALUE, f"{_KEY}&"),
    )
    pairs = _with_notation(pairs, spelled, texts["array"])
    head, _, tail = pairs.pair.partition("{value}")
    if tail.strip() and head.endswith(tail) and not (pairs.typed or pairs.quote or head.endswith(f"{{key}}{tail}")):
        # The same marker on both sides of every value is a quote, which the model may keep for strings.
        yield replace(pairs, pair=f"{head.removesuffix(tail)}{{value}}", quote=tail, quoting="all"), written
    yield pairs, written


def _last(spelling: str, text: str) -> re.Match[str] | None:
    """The last match, since a word such as `false` may also be in the tag before the value."""
    return next(reversed(list(re.finditer(spelling, text))), None)


def _quoted(string: str, patterns: dict[str, str], separator: str, bracketed: bool) -> Pairs:
    """Tell a quote from the rest of the string's pattern, by what other types do without."""
    usual = patterns.get("number") or patterns.get("integer", string)
    head, _, tail = string.partition("{value}")
    usual_head, _, usual_tail = usual.partition("{value}")
    quote = head.removeprefix(usual_head)
    if quote.strip() and head.startswith(usual_head) and tail == quote + usual_tail:
        string = usual
    elif string == usual and tail in _PYTHON_QUOTES and head.endswith(tail):
        return Pairs(pair=head[:-1] + "{value}", separator=separator, quote=tail, quoting="all")
    elif string == usual and not tail and bracketed:
        return Pairs(pair=string, separator=separator, quote='"', quoting="none")
    else:
        quote = ""
    typed = tuple((kind, pattern) for kind, pattern in {"string": string, **patterns}.items() if pattern != usual)
    return Pairs(pair=usual, typed=typed, separator=separator, quote=quote)


def _escape(text: str) -> Literal["none", "backslash", "xml", "cdata"]:
    if "<![CDATA[" in text:
        return "cdata"
    inside = text.partition(_VALUE)[2].partition(_OTHER_VALUE)[0]
    return "backslash" if "\\\\" in inside else "xml" if "&amp;" in inside else "none"


def _with_notation(pairs: Pairs, spelled: dict[str, str], array: str) -> Pairs:
    if "array" not in spelled:
        head, _, tail = fill(pairs.pattern("array"), key=_KEY).partition("{value}")
        opener, _, closer = pairs.pair.partition("{key}")
        item = re.match(rf"\s*{re.escape(opener)}([\w-]+){re.escape(split(closer)[0])}", array.removeprefix(head))
        return replace(pairs, notation="tags", item=item[1]) if item and array.endswith(tail) else pairs
    if re.match(rf"\{{\s*{_OTHER_KEY}", spelled.get("object", "")):
        return replace(pairs, notation="bare")
    is_python = "'" in spelled["array"] + spelled.get("object", "")
    return replace(pairs, notation="python") if is_python else pairs
