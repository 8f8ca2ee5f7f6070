"""Prompts, safe token ids, grammars and output parsing for any chat model, from its template alone."""

# Python 3.15 loads these on first use. Python 3.14 loads them at once, so none may import an optional library.
__lazy_modules__ = [
    "chatcodec.grammar",
    "chatcodec.grammar.sampler",
    "chatcodec.integrations.transformers",
    "chatcodec.learning.capabilities",
    "chatcodec.params",
    "chatcodec.parsing",
    "chatcodec.tokens",
]

from chatcodec.base.errors import (
    ChatError,
    LimitError,
    LoadError,
    ParseError,
    RequestError,
    TemplateError,
    TemplateRaised,
)
from chatcodec.base.limits import Limits
from chatcodec.base.records import PromptPart
from chatcodec.formats.records import Format
from chatcodec.grammar import GrammarTrigger, json_schema_to_gbnf
from chatcodec.grammar.sampler import GrammarSampler
from chatcodec.integrations.transformers import MediaCollator, wrap
from chatcodec.learning.capabilities import Capabilities
from chatcodec.params import ChatParams
from chatcodec.parsing import Stream
from chatcodec.request.typed import Message, RenderInput
from chatcodec.template import ChatTemplate
from chatcodec.tokens import Tokenizer, load_tokenizer

__all__ = [
    "Capabilities",
    "ChatError",
    "ChatParams",
    "ChatTemplate",
    "Format",
    "GrammarSampler",
    "GrammarTrigger",
    "LimitError",
    "Limits",
    "LoadError",
    "MediaCollator",
    "Message",
    "ParseError",
    "PromptPart",
    "RenderInput",
    "RequestError",
    "Stream",
    "TemplateError",
    "TemplateRaised",
    "Tokenizer",
    "json_schema_to_gbnf",
    "load_tokenizer",
    "wrap",
]
