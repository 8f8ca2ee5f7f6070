"""Checks a request's tools, puts them in OpenAI's form, and hands them to a template."""

from typing import Any

from chatcodec.base.errors import LimitError, RequestError
from chatcodec.base.records import Json, Tool
from chatcodec.jinja import data_key
from chatcodec.jinja.tojson import to_json
from chatcodec.request.dialect import Dialect, Notes
from chatcodec.request.typed import plain

_SCHEMA_KEYS = ("inputSchema", "input_schema")
_MCP_KEYS = ("type", "title", "annotations", "outputSchema", "_meta", "meta", "icons", "execution", "cache_control")


def cache_key(value: Any) -> bytes:
    """For tools or a schema. Objects, such as Python functions, count as the data that they stand for."""
    if not (key := data_key(value) or data_key(plain(value))):
        raise LimitError("the request nests too deeply")
    return key


def read_tools(tools: Any, notes: Notes) -> list[Json]:
    """`tools` is plain data that we may change. Flat and MCP-shaped ones come back wrapped."""
    if not isinstance(tools, (list, tuple)):
        raise RequestError("must be a list of tools", "tools")
    wrapped, names = [], set()
    for at, tool in enumerate(tools):
        path = f"tools[{at}]"
        if not isinstance(tool, dict):
            raise RequestError("must be an object, or a Python function", path)
        if (tool.get("type") or "function") != "function":
            raise RequestError(f"only tools of type 'function' are supported, not {tool['type']!r}", f"{path}.type")
        if "function" in tool:
            path += ".function"
            tool["type"] = "function"
        else:
            function = {"parameters" if k in _SCHEMA_KEYS else k: v for k, v in tool.items() if k not in _MCP_KEYS}
            tool = {"type": "function", "function": function}
            notes.add("flat tools were put in OpenAI's form")
        name = _check(tool["function"], path, notes)
        if name in names:
            raise RequestError(f"another tool is also named {name!r}", f"{path}.name")
        names.add(name)
        wrapped.append(tool)
    return wrapped


def _check(function: Any, path: str, notes: Notes) -> str:
    if not isinstance(function, dict):
        raise RequestError("must be an object", path)
    for key in [key for key, value in function.items() if value is None]:
        del function[key]
        notes.add("null fields of tools were removed")
    name = function.get("name")
    if not isinstance(name, str) or not name.strip():
        raise RequestError("must be the tool's name", f"{path}.name")
    for key, kind, what in (("description", str, "text"), ("parameters", dict, "a JSON Schema object")):
        if not isinstance(function.get(key, kind()), kind):
            raise RequestError(f"must be {what}", f"{path}.{key}")
    return name


def as_record(tool: Json) -> Tool:
    function = tool["function"]
    parameters = function.get("parameters", {"type": "object", "properties": {}, "additionalProperties": False})
    return Tool(function["name"], parameters, function.get("strict") is True)


def hand_over(dialect: Dialect, tools: list[Json], messages: list[Json], variables: Json) -> None:
    """Put wrapped tools where the template looks for them, in the form that it reads."""
    key = dialect.tools_key or "tools"
    shown: Any = tools if dialect.tools_as == "wrapped" else [tool["function"] for tool in tools]
    if dialect.tools_as == "text":
        shown = to_json(shown)
    if not dialect.tools_in_system:
        variables[key] = shown
        return
    if messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": ""})
    messages[0][key] = shown
