"""Chat templates, compiled to Python functions that record whose text each character is."""

from chatcodec.jinja.program import Program, TooDeep
from chatcodec.jinja.runtime.tool_list_cache import ToolListCache, data_key

__all__ = ["Program", "TooDeep", "ToolListCache", "data_key"]
