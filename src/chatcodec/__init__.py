"""Prompts, safe token ids, grammars and output parsing for any chat model, from its template alone."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from chatcodec.errors import ChatError, LimitError, LoadError, ParseError, RequestError, TemplateError, TemplateRaised
from chatcodec.formats.records import Format
from chatcodec.limits import Limits
from chatcodec.records import PromptPart
from chatcodec.request.typed import Message, RenderInput
from chatcodec.template import ChatTemplate

if TYPE_CHECKING:
    from chatcodec.capabilities import Capabilities
    from chatcodec.grammar import GrammarTrigger, json_schema_to_gbnf
    from chatcodec.grammar.sampler import GrammarSampler
    from chatcodec.params import ChatParams
    from chatcodec.parsing import Stream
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
]

_ON_FIRST_USE = {
    "Capabilities": "capabilities",
    "ChatParams": "params",
    "GrammarSampler": "grammar.sampler",
    "GrammarTrigger": "grammar",
    "json_schema_to_gbnf": "grammar",
    "Stream": "parsing",
    "Tokenizer": "tokens",
    "load_tokenizer": "tokens",
}


def __getattr__(name: str) -> Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module 'chatcodec' has no attribute {name!r}")
    return getattr(import_module(f"chatcodec.{_ON_FIRST_USE[name]}"), name)
