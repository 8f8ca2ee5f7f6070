"""Collects the text that a template and its Format can write, which decides what the control tokens are."""

from collections.abc import Iterator

from jinja2 import nodes

from chatcodec.jinja.syntax import literal_text, parse, walk
from chatcodec.learning.profile import Profile
from chatcodec.learning.samples import TEXT, TOOLS, chat
from chatcodec.request.generic import RESULT_TAGS
from chatcodec.request.messages import say


def written_texts(profile: Profile) -> Iterator[str]:
    """Literals cover the branches that no probe takes. Probes cover markers made of parts, like `<{role}>`."""
    tree, prober, format = parse(profile.program.source), profile.prober, profile.format
    errors = (call for call in tree.find_all(nodes.Call) if getattr(call.node, "name", "") == "raise_exception")
    unwritten = set(map(id, walk(*errors)))
    for node in walk(tree):
        text = node.data if isinstance(node, nodes.TemplateData) else literal_text(node)
        # A constant such as "content" is nearly always a key. Where it is written, a probe shows it.
        is_key = type(node) is nodes.Const and text and text.isidentifier() and text.islower()
        if text and not is_key and id(node) not in unwritten:
            yield text
    yield from (format.header, *format.stops, *format.literals(), *profile.end_tokens, *RESULT_TAGS)
    for role in prober.dialect.roles:
        for messages in ([say(role, TEXT), *chat("u")], [*chat("u"), say(role, TEXT)]):
            yield prober.text(messages, as_skeleton=True, generate=True)
    yield prober.text(chat("uRta"), as_skeleton=True, tools=TOOLS)
