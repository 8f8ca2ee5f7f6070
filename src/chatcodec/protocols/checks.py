"""Holds output to what the request demanded, since an engine that cannot load a grammar may go on without it."""

import re
from typing import Any, NoReturn

import jsonschema_rs
import msgspec

from chatcodec.base.errors import RequestError
from chatcodec.engines import ApiError
from chatcodec.params import ChatParams
from chatcodec.schema import KEYWORDS, children
from chatcodec.schema.keywords import read_keywords

# Many schemas use an older draft's keywords and do not say so.
_DRAFTS = (jsonschema_rs.validator_for, jsonschema_rs.Draft7Validator, jsonschema_rs.Draft4Validator)
_DEFINITIONS = ("$defs", "definitions")
_WITH_SUBSCHEMAS = {*KEYWORDS, *_DEFINITIONS} - {"type", "enum", "const", "required", "dependentRequired"}
_REGEX_PIECE = re.compile(r"\\[dDsSwW]-|\\.|\(\?P<", re.DOTALL)
_RESPELLED = {r"\A": "^", r"\Z": "$", "(?P<": "(?<"}
_WRITTEN: dict[str, Any] = {
    "type": lambda kinds: sorted("number" if kind == "fraction" else kind for kind in kinds),
    "const": lambda values: values[0],
    "required": lambda names: sorted(set(names)),
    "dependentRequired": lambda needs: {name: schema["required"] for name, schema in needs.items()},
    "pattern": lambda pattern: _standard_regex(pattern),
    "patternProperties": lambda schemas: {_standard_regex(pattern): each for pattern, each in schemas.items()},
}


class Checks:
    """Calls are checked if they are forced or their tool is strict, and an answer if it has a `response_format`."""

    def __init__(self, params: ChatParams) -> None:
        demand = params.demand
        self._is_forced = demand.tool_choice == "required"
        self._is_single = not demand.parallel or demand.tool_name is not None
        self._tools = {
            tool.name: _validator(tool.parameters, f"tools[{at}].function.parameters")
            for at, tool in enumerate(params.tools.values())
            if (self._is_forced or tool.strict) and demand.tool_name in (None, tool.name)
        }
        self._answer = None if demand.schema is None else _validator(demand.schema, "response_format")
        self._prefill = params._opening.answer if self._answer else ""

    def call(self, call: dict[str, Any]) -> None:
        """Check a whole call, before any client can run it."""
        name = call["function"]["name"]
        if self._is_single and call["index"]:
            _fail("it has a second call, where one was asked for")
        if name in self._tools:
            _validate(self._tools[name], call["function"]["arguments"], f"its call of {name!r}")
        elif self._is_forced:
            _fail(f"it calls {name!r:.100}, which the request does not allow")

    def turn(self, content: str, has_calls: bool, broken: list[dict[str, str]]) -> None:
        """Check a turn that was not cut short."""
        if broken and (self._is_forced or self._answer):
            _fail(f"it has a broken call ({broken[0]['error']:.200})")
        if self._is_forced and not has_calls:
            _fail("it has no call")
        if self._answer and not has_calls:
            _validate(self._answer, self._prefill + content, "its answer")


def _validator(schema: Any, path: str) -> Any:
    schema, faults = _standard(msgspec.to_builtins(schema), path), []
    for draft in _DRAFTS:
        try:
            return draft(schema, retriever=_fetch_nothing, validate_formats=False)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            faults.append(str(error).partition("\n")[0])
    raise RequestError(f"is not a JSON Schema that output can be checked against: {faults[0]:.300}", path)


def _standard(schema: Any, path: str) -> Any:
    """The schema as we read it, in the spelling that the validator takes."""
    if not isinstance(schema, dict):
        return schema
    found = read_keywords(schema, path) | {
        key: schema[key] for key in ("$id", "$anchor", *_DEFINITIONS) if key in schema
    }
    found |= {key: respell(found[key]) for key, respell in _WRITTEN.items() if key in found}
    for holder, key in list(children(found, _WITH_SUBSCHEMAS)):
        holder[key] = _standard(holder[key], path)
    return found


def _standard_regex(pattern: str) -> str:
    """The validator takes only strict ECMAScript, which has no `[\\w-.]`, `\\_` or `\\Z`."""

    def respell(match: re.Match[str]) -> str:
        piece = match[0]
        if piece in _RESPELLED:
            return _RESPELLED[piece]
        if len(piece) == 3:
            return rf"{piece[:2]}\x2d"
        if piece[1].isascii():
            return piece if piece[1].isalnum() else rf"\x{ord(piece[1]):02x}"
        return piece[1]

    return _REGEX_PIECE.sub(respell, pattern)


def _fetch_nothing(uri: str) -> NoReturn:
    raise LookupError("a `$ref` must point inside its own schema")


def _validate(validator: Any, text: str, what: str) -> None:
    try:
        validator.validate(msgspec.json.decode(text))
    except jsonschema_rs.ValidationError as error:
        _fail(f"{what} does not fit the schema at /{'/'.join(map(str, error.instance_path))} ({error.message:.200})")
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        _fail(f"{what} is not valid JSON ({error})")


def _fail(reason: str) -> NoReturn:
    raise ApiError(502, f"the model's output is invalid: {reason}", code="invalid_output") from None
