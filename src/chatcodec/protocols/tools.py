"""Every kind of tool that a client offers, as the plain functions that a chat template knows.

A namespace's tool `ask` in `people` becomes the function `people__ask`. A custom tool, which takes free text, becomes
a function with one string argument, `input`. A hosted tool, such as `web_search`, is left out.
"""

import re
from typing import Any, Self

import msgspec

from chatcodec.base.errors import RequestError
from chatcodec.base.records import Json
from chatcodec.jinja.tojson import to_json
from chatcodec.protocols.request import ToolName, get, objects, present

_INPUT_START = re.compile(r'\s*\{\s*"input"\s*:\s*"').match
# Whole characters of a JSON string: it stops before a cut escape, half a surrogate pair, or the closing quote.
_WHOLE_CHARACTERS = re.compile(r'(?:[^"\\]++|\\[^u]|\\u[dD][89abAB]..\\u....|\\u(?![dD][89abAB])....)*+').match
_LONGEST_START = 100


def flat_name(name: str, namespace: str | None) -> str:
    return f"{namespace.removesuffix('__')}__{name}" if namespace else name


def custom_arguments(text: str) -> str:
    return to_json({"input": text})


def custom_calls_as_functions(messages: Any) -> Any:
    """Chat Completions messages, with each call of a custom tool as a call of its function."""
    for at, message in enumerate(messages if type(messages) is list else ()):
        if type(message) is dict and type(calls := message.get("tool_calls")) is list:
            for place, call in enumerate(calls):
                if type(call) is dict and call.get("type") == "custom":
                    path = f"messages[{at}].tool_calls[{place}]"
                    custom = get(call, "custom", dict, path)
                    arguments = custom_arguments(get(custom, "input", str, f"{path}.custom"))
                    if messages[at] is message:
                        messages[at] = message | {"tool_calls": calls.copy()}
                    function = {"name": custom.get("name"), "arguments": arguments}
                    messages[at]["tool_calls"][place] = {"id": call.get("id"), "type": "function", "function": function}
    return messages


class Toolbox:
    """Collects a request's tools. `names` leads from the model's calls back to the client's tools."""

    def __init__(self) -> None:
        self.names: dict[str, ToolName] = {}
        self.ignored: list[str] = []
        self._functions: list[Json] = []
        self._left_out: set[str] = set()

    @classmethod
    def of_chat(cls, fields: Json) -> Self:
        """Functions stay just as they were sent."""
        toolbox = cls()
        for tool, path in objects(fields.pop("tools", []), "tools"):
            if tool.get("type") == "custom":
                toolbox.add_custom(get(tool, "custom", dict, path), f"{path}.custom")
            elif tool.get("type") in (None, "", "function"):
                toolbox._functions.append(tool)
            else:
                toolbox.leave_out(tool)
        return toolbox

    def add_function(self, tool: Json, path: str, schema_key: str = "parameters", namespace: str | None = None) -> None:
        name = get(tool, "name", str, path)
        is_strict = get(tool, "strict", bool, path, False)
        function = {
            "name": flat_name(name, namespace),
            "description": None if tool.get("description") is None else get(tool, "description", str, path),
            "parameters": None if tool.get(schema_key) is None else get(tool, schema_key, dict, path),
            "strict": is_strict or None,
        }
        self._functions.append({"type": "function", "function": present(function)})
        if namespace:
            self.names[flat_name(name, namespace)] = ToolName(name, namespace)

    def add_custom(self, tool: Json, path: str, namespace: str | None = None) -> None:
        """A regex becomes the argument's `pattern`. A Lark grammar is shown to the model, and not enforced."""
        name, form = get(tool, "name", str, path), get(tool, "format", dict, path, {})
        text: Json = {"type": "string"}
        if form.get("type") == "grammar":
            grammar = get(form, "grammar", dict, f"{path}.format", form)
            definition = get(grammar, "definition", str, f"{path}.format")
            if grammar.get("syntax") == "regex":
                text["pattern"] = f"^(?:{definition})$"
            else:
                text["description"] = f"Text that follows this Lark grammar:\n{definition}"
                self.ignored.append(f"{path}.format")
        schema = {"type": "object", "properties": {"input": text}, "required": ["input"], "additionalProperties": False}
        function = {"name": name, "description": tool.get("description"), "parameters": schema}
        self.add_function(function | {"strict": "pattern" in text}, path, namespace=namespace)
        self.names[flat_name(name, namespace)] = ToolName(name, namespace, is_custom=True)

    def add_flat(self, tools: Any, path: str, namespace: str | None = None) -> None:
        """Tools as the Responses API has them."""
        for tool, place in objects(tools, path):
            kind = get(tool, "type", str, place)
            if kind == "function":
                self.add_function(get(tool, "function", dict, place, tool), place, namespace=namespace)
            elif kind == "custom":
                self.add_custom(tool, place, namespace)
            elif kind == "namespace" and namespace is None:
                first = len(self._functions)
                self.add_flat(tool.get("tools"), f"{place}.tools", get(tool, "name", str, place))
                if (about := get(tool, "description", str, place, "")) and self._functions[first:]:
                    function = self._functions[first]["function"]  # The namespace is described once, with its first.
                    function["description"] = f"{about}\n\n{function.get('description', '')}".rstrip()
            else:
                self.leave_out(tool)

    def leave_out(self, tool: Json) -> None:
        self.ignored.append(f"tools.{tool['type']}")
        self._left_out.add(str(tool.get("name")))

    def put_in(self, fields: Json) -> None:
        """Set `tools` in a Chat Completions request, and make its `tool_choice` name functions."""
        if self._functions:
            fields["tools"] = self._functions
        choice = fields.get("tool_choice")
        if type(choice) is dict and choice.get("type") == "allowed_tools":
            allowed = get(choice, "allowed_tools", dict, "tool_choice", choice)
            listed = objects(allowed.get("tools"), "tool_choice.tools")
            if tools := [chosen for tool, _ in listed if (chosen := self._chosen(tool))]:
                fields["tool_choice"] = {"type": "allowed_tools", "mode": allowed.get("mode"), "tools": tools}
            elif allowed.get("mode") == "auto":
                fields["tool_choice"] = "none"
            else:
                raise RequestError("allows no tool that this server can offer", "tool_choice")
        elif type(choice) is dict:
            if not (chosen := self._chosen(choice)):
                raise RequestError("forces a hosted tool, and this server runs no tools", "tool_choice")
            fields["tool_choice"] = chosen

    def _chosen(self, choice: Json) -> Json | None:
        """The choice of one function, or None for a tool that is left out."""
        kind = get(choice, "type", str, "tool_choice", "function")
        if kind not in ("function", "custom"):
            return None
        named = get(choice, kind, dict, "tool_choice", choice)
        name = flat_name(get(named, "name", str, "tool_choice"), get(named, "namespace", str, "tool_choice", ""))
        return None if name in self._left_out else {"type": "function", "function": {"name": name}}


class CustomInput:
    r"""A custom tool's text, out of its function's streamed arguments: `{"input": "a\`, `nb"}` give `a`, `\nb`."""

    def __init__(self) -> None:
        self._held = ""
        self._is_inside = False
        self._is_over = False
        self._sent: list[str] = []

    def feed(self, arguments: str) -> str:
        if self._is_over:
            return ""
        self._held += arguments
        if not self._is_inside:
            if not (start := _INPUT_START(self._held)):
                self._is_over = len(self._held) > _LONGEST_START  # Another key came first: `rest` gives the text.
                return ""
            self._is_inside, self._held = True, self._held[start.end() :]
        end = whole.end() if (whole := _WHOLE_CHARACTERS(self._held)) else 0
        escaped, self._held = self._held[:end], self._held[end:]
        self._is_over = self._held.startswith('"')
        try:
            self._sent.append(msgspec.json.decode(f'"{escaped}"'))
        except msgspec.DecodeError:
            self._is_over = True
            return ""
        return self._sent[-1]

    def rest(self, arguments: str) -> str | None:
        """What is still to send, given the whole arguments. None if they are not the one text that was begun."""
        sent = "".join(self._sent)
        try:
            given = msgspec.json.decode(arguments)
        except msgspec.DecodeError:
            return None
        text = given.get("input") if len(given) == 1 else None
        return text[len(sent) :] if type(text) is str and text.startswith(sent) else None
