"""`wrap`: a transformers tokenizer or processor whose chat methods are chatcodec's.

transformers is imported only inside functions, so this package loads without it.
"""

import copy
from pathlib import Path
from typing import Any

from chatcodec.base.errors import LoadError
from chatcodec.base.limits import DEFAULT_LIMITS, Limits
from chatcodec.formats.records import Format
from chatcodec.integrations.transformers.collator import MediaCollator
from chatcodec.integrations.transformers.processor import WrappedProcessor
from chatcodec.integrations.transformers.subclasses import Settings, rewrapped
from chatcodec.integrations.transformers.tokenizer import WrappedTokenizer
from chatcodec.loading.objects import is_instance
from chatcodec.template import ChatTemplate, pipeline_of

__all__ = ["MediaCollator", "wrap"]


def wrap[T](tokenizer: T, *, format: Format | str | Path | None = None, limits: Limits = DEFAULT_LIMITS) -> T:
    """A copy of a transformers tokenizer or processor that renders, masks and parses with any chat template.

    `format` and `limits` are those of `ChatTemplate`.
    """
    is_processor = is_instance(tokenizer, "transformers.processing_utils", "ProcessorMixin")
    inner = getattr(tokenizer, "tokenizer", None) if is_processor else tokenizer
    if not is_instance(inner, "transformers.tokenization_utils_base", "PreTrainedTokenizerBase"):
        raise LoadError(
            f"a {type(tokenizer).__name__} cannot be wrapped: pass a transformers tokenizer, such as "
            "AutoTokenizer.from_pretrained(MODEL), or a processor that has one"
        )
    if not (getattr(tokenizer, "chat_template", None) or getattr(inner, "chat_template", None)):
        raise LoadError(
            f"this {type(tokenizer).__name__} has no chat template. Set its `chat_template` before you wrap it; "
            "a base model's instruction-tuned sibling usually has one"
        )
    checked = pipeline_of(ChatTemplate.from_tokenizer(tokenizer, format=format, limits=limits))
    settings, twin = Settings(checked.format, limits), copy.deepcopy(tokenizer)
    wrapped: Any = rewrapped(twin, WrappedProcessor if is_processor else WrappedTokenizer)
    if is_processor:
        wrapped.tokenizer = rewrapped(wrapped.tokenizer, WrappedTokenizer)
        wrapped.chat_template = wrapped.chat_template or wrapped.tokenizer.chat_template
    (wrapped.tokenizer if is_processor else wrapped).chatcodec_settings = settings
    result: T = wrapped
    return result
