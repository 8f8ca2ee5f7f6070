"""Token ids that no input can forge, from a model's files or from any library's tokenizer.

The tokenizer libraries are imported on first use.
"""

from chatcodec.tokens.loading import load_tokenizer
from chatcodec.tokens.objects import as_tokenizer
from chatcodec.tokens.tokenizer import Tokenizer

__all__ = ["Tokenizer", "as_tokenizer", "load_tokenizer"]
