"""Holds output to what the request demanded, since an engine that cannot load a grammar may go on without it."""

from typing import Any, NoReturn

from chatcodec.base.errors import ChatError
from chatcodec.engines import ApiError
from chatcodec.params import ChatParams
from chatcodec.schema import Budget, Validator


class Checks:
    """Calls are checked if they are forced or their tool is strict, and an answer if it has a `response_format`."""

    def __init__(self, params: ChatParams) -> None:
        demand = params.demand
        self._is_forced = demand.tool_choice == "required"
        self._is_single = not demand.parallel or demand.tool_name is not None
        self._tools: dict[str, Validator] = {}
        limits = params._rendered.profile.program.limits
        reading = Budget(limits)
        self._budget = Budget(limits)
        """For all of the turn, or each of a thousand calls could take as long as the limit allows."""
        for at, tool in enumerate(params.tools.values()):
            if (self._is_forced or tool.strict) and demand.tool_name in (None, tool.name):
                self._tools[tool.name] = Validator(tool.parameters, limits, f"tools[{at}].function.parameters")
                if not tool.strict:  # A strict schema has been read whole for its grammar.
                    self._tools[tool.name].check_schema(reading)
        self._answer = None if demand.schema is None else Validator(demand.schema, limits, "response_format")
        if self._answer and not demand.strict:
            self._answer.check_schema(reading)
        self._prefill = params._opening.answer if self._answer else ""

    def call(self, call: dict[str, Any]) -> None:
        """Check a whole call, before any client can run it."""
        name = call["function"]["name"]
        if self._is_single and call["index"]:
            _fail("it has a second call, where one was asked for")
        if name in self._tools:
            self._validate(self._tools[name], call["function"]["arguments"], f"its call of {name!r}")
        elif self._is_forced:
            _fail(f"it calls {name!r:.100}, which the request does not allow")

    def turn(self, content: str, has_calls: bool, broken: list[dict[str, str]]) -> None:
        """Check a turn that was not cut short."""
        if broken and (self._is_forced or self._answer):
            _fail(f"it has a broken call ({broken[0]['error']:.200})")
        if self._is_forced and not has_calls:
            _fail("it has no call")
        if self._answer and not has_calls:
            self._validate(self._answer, self._prefill + content, "its answer")

    def _validate(self, validator: Validator, text: str, what: str) -> None:
        try:
            fault = validator.fault_in_json(text, self._budget)
        except ChatError as error:
            fault = f"cannot be checked ({error})"
        if fault:
            _fail(f"{what} {fault}")


def _fail(reason: str) -> NoReturn:
    raise ApiError(502, f"the model's output is invalid: {reason}", code="invalid_output") from None
