"""The texts that a clause admits as a string, before any quoting."""

from chatcodec.schema import Clause, Subschema, Walk

from ..analysis import lengths
from ..automata import admits, intersect, no_longer_than
from ..metering import TooLarge, once
from ..regex import UnsupportedPattern, from_pattern
from ..tree import ANY, ANYTHING, NEVER, Chars, Node, Repeat, choice, literal, repeat

_LEAP_YEAR = r"(?:\d\d(?:0[48]|[2468][048]|[13579][26])|(?:0[48]|[2468][048]|[13579][26])00)"
_YEAR = r"(?:[1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])"
_DAY = r"(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
_DATE = rf"(?:{_YEAR}-{_DAY}|{_LEAP_YEAR}-02-29)"
_MINUTES = r"(?:[01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{_MINUTES}:[0-5]\d(?:\.\d{{1,9}})?(?:Z|[+-]{_MINUTES})"
_PERIOD = r"T(?:\d+H(?:\d+M(?:\d+S)?)?|\d+M(?:\d+S)?|\d+S)"
_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_HEX = "[0-9a-fA-F]"
_LABEL = "[a-zA-Z0-9]+(?:-+[a-zA-Z0-9]+)*"
_ATOM = r"[\w!#$%&'*+/=?^`{|}~-]+"
_URI_CHAR = rf"(?:[\w.~!$&'()*+,;=:@-]|%{_HEX}{{2}})"
_URI_TAIL = rf"(?:\?(?:{_URI_CHAR}|[/?])*)?(?:#(?:{_URI_CHAR}|[/?])*)?"
_URI_PATH = rf"(?:/{_URI_CHAR}*)*"
_BASE64 = "[a-zA-Z0-9+/]"
_ANY_TEXT = ("password", "binary", "path", "file-path", "directory-path")
"""Formats that OpenAPI and pydantic give to a string to say what it is for."""


def _groups(least: int, most: int) -> str:
    """So many groups of an IPv6 address."""
    some = rf"{_HEX}{{1,4}}(?::{_HEX}{{1,4}}){{{max(least - 1, 0)},{most - 1}}}"
    return "" if not most else some if least else f"(?:{some})?"


def _uuid(version: str, variant: str) -> str:
    return f"{_HEX}{{8}}-{_HEX}{{4}}-{version}{_HEX}{{3}}-{variant}{_HEX}{{3}}-{_HEX}{{12}}"


_IPV6 = "|".join([_groups(8, 8), *(f"{_groups(n, n)}::{_groups(0, 7 - n)}" for n in range(8))])
_AUTHORITY = rf"(?:(?:[\w.~:-]|%{_HEX}{{2}})+@)?(?:[\w.~-]*|\[(?:{_IPV6})\])(?::\d+)?"
_URI = rf"[a-zA-Z][a-zA-Z0-9+.-]*:(?://{_AUTHORITY}|/?{_URI_CHAR}+){_URI_PATH}{_URI_TAIL}"

FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "duration": rf"P(?:(?:\d+Y(?:\d+M(?:\d+D)?)?|\d+M(?:\d+D)?|\d+D)(?:{_PERIOD})?|{_PERIOD}|\d+W)",
    "email": rf"{_ATOM}(?:\.{_ATOM})*@{_LABEL}(?:\.{_LABEL})+",
    "hostname": rf"{_LABEL}(?:\.{_LABEL})*",
    "ipv4": rf"{_OCTET}(?:\.{_OCTET}){{3}}",
    "ipv6": _IPV6,
    "uuid": _uuid(_HEX, _HEX),
    **{f"uuid{version}": _uuid(version, "[89abAB]") for version in "1345678"},
    **dict.fromkeys(("base64", "byte"), f"(?:{_BASE64}{{4}})*(?:{_BASE64}{{2}}==|{_BASE64}{{3}}=)?"),
    "uri": _URI,
    "uri-reference": rf"{_URI}|(?:/?[\w.~-]+{_URI_PATH}|/)?{_URI_TAIL}",
    "json-pointer": "(?:/(?:[^/~]|~[01])*)*",
}


def strings(clause: Clause, walk: Walk) -> Node:
    least, most = clause.count("Length")
    keep, drop = _languages(clause.said, walk, wide=False), _languages(clause.denied, walk, wide=True)
    refused = {text for text in clause.refused() if isinstance(text, str)}
    if clause.constants is not None:
        texts = [text for kind, text in clause.constants if kind == "string" and text not in refused]
        walk.spend(len(clause.constants) // 2 + sum(map(len, texts)) // 50)
        texts = [text for text in texts if len(text) >= least and (most is None or len(text) <= most)]
        for wanted, languages in ((True, keep), (False, drop)):
            for sub, keyword, language in languages:
                try:
                    texts = [text for text in texts if admits(language, text) == wanted]
                except TooLarge:
                    walk.cannot_enforce(sub, keyword)
        return choice(map(literal, texts))
    if refused:
        walk.spend(len(refused))
        drop.append((clause.denied["enum"][0], "not", choice(map(literal, sorted(refused)))))
    node = keep.pop(0)[2] if keep else ANYTHING
    for sub, keyword, language in keep:
        node = narrowed(node, [language], [], walk, sub, keyword)
    for sub, keyword, language in drop:
        node = narrowed(node, [], [language], walk, sub, keyword)
    if (not least and most is None) or node is NEVER:
        return node
    if isinstance(node, Repeat) and isinstance(node.item, Chars):
        return repeat(
            node.item, max(least, node.least), min((n for n in (most, node.most) if n is not None), default=None)
        )
    shortest, longest = _lengths(node)
    if least > shortest:
        node = narrowed(node, [repeat(ANY, least)], [], walk, clause.said["minLength"][0], "minLength")
    if most is not None and most < longest:
        try:
            node = no_longer_than(node, most)
        except TooLarge:
            walk.cannot_enforce(clause.said["maxLength"][0], "maxLength")
    return node


_lengths = once(lengths)


def narrowed(node: Node, keep: list[Node], drop: list[Node], walk: Walk, sub: Subschema, keyword: str) -> Node:
    """The node, cut down as a keyword asks; or as it is, with a note."""
    try:
        return intersect([node, *keep], drop)
    except TooLarge:
        walk.cannot_enforce(sub, keyword)
        return node


def matching(pattern: str, walk: Walk, sub: Subschema, keyword: str, wide: bool = False) -> Node | None:
    """The texts that a pattern finds a match in; or None, with a note."""
    try:
        return from_pattern(pattern, wide)
    except (UnsupportedPattern, TooLarge) as error:
        walk.cannot_enforce(sub, keyword, *error.args)
        return None


def _languages(said: dict[str, tuple[Subschema, ...]], walk: Walk, wide: bool) -> list[tuple[Subschema, str, Node]]:
    found: list[tuple[Subschema, str, Node]] = []
    for keyword in ("pattern", "format"):
        for sub in said.get(keyword, ()):
            value = sub.keywords[keyword]
            if keyword == "format" and value in _ANY_TEXT:
                found += [(sub, keyword, ANYTHING)] if wide else []
                continue
            if keyword == "format" and value not in FORMATS:
                walk.cannot_enforce(sub, keyword, f"{value[:40]!r} is not a known format")
                continue
            pattern = value if keyword == "pattern" else f"^(?:{FORMATS[value]})$"
            if (node := matching(pattern, walk, sub, keyword, wide)) is not None:
                found.append((sub, keyword, node))
    return found
