"""Small transformers tokenizers for any template, and the conversations that the wrapper's tests share."""

import re

from tokenizers import AddedToken, Tokenizer
from transformers import PreTrainedTokenizerFast

import corpus
import families
import vocabularies

MARKER = re.compile(r"""<[^<>\s'"{}\\~+=]{2,40}>|\[/?[A-Z_]{3,}\]""")
SOURCES = [*families.FORMATS, *corpus.SLUGS]


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


def call(arguments, name="get_weather", **fields):
    return {**fields, "type": "function", "function": {"name": name, "arguments": arguments}}


PROPERTIES = {"city": {"type": "string", "description": "Where."}, "days": {"type": "integer", "description": "Span."}}
PARAMETERS = {"type": "object", "properties": PROPERTIES, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "get_weather", "description": "Looks.", "parameters": PARAMETERS}}]
ASK = [say("user", "Alpha one?")]
CHAT = [*ASK, say("assistant", "Bravo two."), say("user", "Charlie three?"), say("assistant", "Delta four.")]
LOOP = [
    *ASK,
    say("assistant", None, tool_calls=[call('{"city": "Oslo"}', id="call00001")]),
    say("tool", "Echo five", tool_call_id="call00001"),
]


def tokenizer_for(name, source=None, kind="byte-level", **settings):
    """`name` is a family or a template of the corpus. As in real vocabularies, only some markers are flagged special."""
    if name in corpus.INDEX and source is None:
        source, names = corpus.source(name), corpus.special_tokens(name)
    else:
        source = source or families.source(name)
        names = {"bos_token": "<s>", "eos_token": families.FORMATS[name].stops[0]}
    backend = Tokenizer.from_str(vocabularies.document(kind))
    texts = "".join(source.values()) if isinstance(source, dict) else source
    markers = set(MARKER.findall(texts))
    backend.add_tokens([AddedToken(each, special="|" in each, normalized=False) for each in sorted(markers)])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, chat_template=source, pad_token="<|pad|>", **names | settings
    )
