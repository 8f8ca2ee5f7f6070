"""One written-out Format for each family of call syntax. templates/<family>.jinja is a template that writes it."""

from pathlib import Path

from chatcodec.formats.records import Block, Calls, Format, Pairs

THINK = Block(open=("<think>\n",), close=("\n</think>\n\n",))
OBJECT = '{"name": "{name}", "arguments": {args}}'


def source(family):
    return (Path(__file__).parent / "templates" / f"{family}.jinja").read_text(encoding="utf-8")


def chatml(**calls):
    return Format(header="<|im_start|>assistant\n", reasoning=THINK, calls=Calls(**calls), stops=("<|im_end|>",))


FORMATS: dict[str, Format] = {
    "tagged_json": chatml(call=("<tool_call>\n{object}\n</tool_call>",), object=OBJECT, separator="\n", gap="\n"),
    "json_array": chatml(
        section=Block(open=("[CALLS][",), close=("]",)),
        call=("{object}",),
        object='{"name": "{name}", "arguments": {args}, "id": "{id}"}',
        separator=", ",
    ),
    "bare_json": chatml(call=("{object}",), object='{"name": "{name}", "parameters": {args}}', anchored=True),
    "named_object": chatml(
        call=("<|call|>{name}<|json|>{object}<|done|>",), object='{"name": "{name}", "args": {args}}', separator=""
    ),
    "name_then_json": chatml(
        section=Block(open=("<|calls|>",), close=("<|calls_end|>",)),
        call=("<|call|>functions.{name}:{index}<|args|>{args}<|call_end|>",),
        id="functions.{name}:{index}",
        separator="",
    ),
    "key_in_tag": chatml(
        call=("<tool_call>\n<function={name}>\n{args}</function>\n</tool_call>",),
        pairs=Pairs(pair="<parameter={key}>\n{value}\n</parameter>\n", words=("True", "False", "None")),
        separator="\n",
        gap="\n\n",
    ),
    "key_value_tags": chatml(
        call=("<tool_call>{name}{args}</tool_call>",),
        pairs=Pairs(pair="<key>{key}</key><value>{value}</value>"),
        separator="",
    ),
    "typed_tags": chatml(
        section=Block(open=("<calls>\n",), close=("</calls>",)),
        call=('<invoke name="{name}">\n{args}</invoke>\n',),
        pairs=Pairs(
            pair='<arg name="{key}" string="false">{value}</arg>\n',
            typed=(("string", '<arg name="{key}" string="true">{value}</arg>\n'),),
        ),
        separator="",
    ),
    "python_call": chatml(
        section=Block(open=("<|calls|>[",), close=("]<|calls_end|>",)),
        call=("{name}({args})",),
        pairs=Pairs(
            pair="{key}={value}",
            separator=", ",
            quote='"',
            escape="backslash",
            words=("True", "False", "None"),
            notation="python",
        ),
        separator=", ",
    ),
    "bare_keys": chatml(
        call=("<|call>call:{name}{{args}}<call|>",),
        pairs=Pairs(pair="{key}:{value}", separator=",", quote="<|q|>", notation="bare"),
        separator="",
    ),
    "nested_tags": chatml(
        section=Block(open=("<calls>\n",), close=("</calls>",)),
        call=('<invoke name="{name}">{args}</invoke>\n',),
        pairs=Pairs(pair="<{key}>{value}</{key}>", notation="tags", item="item"),
        separator="",
    ),
    "channels": Format(
        header="<|start|>assistant",
        reasoning=Block(open=("<|lane|>thought<|body|>",), close=("<|end|><|start|>assistant",)),
        content=Block(open=("<|lane|>answer<|body|>",), close=("<|end|><|start|>assistant",)),
        calls=Calls(
            call=(" to=tools.{name}<|lane|>action<|body|>{args}",), separator="<|end|><|start|>assistant", anchored=True
        ),
        stops=("<|return|>", "<|call|>"),
    ),
}


def _python(**pairs):
    return chatml(
        section=Block(open=("[",), close=("]",)),
        call=("{name}({args})",),
        pairs=Pairs(**{"pair": "{key}={value}", "separator": ", ", "quote": '"', "escape": "backslash", **pairs}),
        separator=", ",
    )


def _tags(**pairs):
    return chatml(call=("<call={name}>{args}</call>",), pairs=Pairs(pair="<arg={key}>{value}</arg>", **pairs))


# Rarer choices within those families.
VARIANTS: dict[str, Format] = {
    "bare_python": _python(),
    "python_without_escapes": _python(quote="'", escape="none"),
    "python_without_quotes": _python(quoting="none"),
    "python_all_quoted": _python(quoting="all"),
    "python_without_commas": _python(separator=""),
    "bare_list": chatml(section=Block(open=("[",), close=("]",)), call=("{object}",), object=OBJECT, separator=", "),
    "name_as_key": chatml(call=("<call>{object}</call>",), object='{"{name}": {args}}', separator=""),
    "wire_object": chatml(
        call=("<call>{object}</call>",),
        object='{"id": "{id}", "type": "function", "function": {"name": "{name}", "arguments": {args}}}',
        separator="",
    ),
    "no_closer": chatml(call=("[CALL]{name}[ID]{id}[ARGS]{args}", "[CALL]{name}[ARGS]{args}"), separator=""),
    "opener_ends_reasoning": chatml(call=("<|call|>{name}<|args|>{args}",), separator="", ends_reasoning=True),
    "xml_entities": _tags(escape="xml", escaped_keys=True),
    "cdata": _tags(escape="cdata"),
    "json_in_tags": _tags(quote='"', escape="backslash"),
}
