"""Every operation has a price, pays it before it runs, and takes no more memory than it paid for."""

import random
import tracemalloc
from contextlib import suppress
from math import inf

import pytest
from jinja2 import defaults, nodes

from chatcodec import ChatError, ChatTemplate, LimitError, Limits, TemplateRaised
from chatcodec.jinja import Program, ToolListCache
from chatcodec.jinja.runtime import costs, library, operators, sandbox
from chatcodec.jinja.runtime.run import STEPS_BETWEEN_CHECKS, Run
from jinja.costly_templates import OPERATIONS, RUNAWAYS, arguments, costly_template, values
from random_templates import VARIABLES

HI = [{"role": "user", "content": "Hi."}]
NO_CLOCK = Limits(steps=300_000, seconds=inf)


def test_every_name_has_a_stated_cost():
    """This fails when Jinja or the library gains a name, until `costs.py` gives it a price."""
    assert set(costs.FILTERS) == {*defaults.DEFAULT_FILTERS, *library.OWN_FILTERS} == set(library.FILTERS)
    assert set(costs.TESTS) == {*defaults.DEFAULT_TESTS, *library.OWN_TESTS} == set(library.TESTS)
    assert set(costs.GLOBALS) == {*defaults.DEFAULT_NAMESPACE, *library.FUNCTIONS} == set(library.GLOBALS)
    symbols = {kind.operator for kind in nodes.BinExpr.__subclasses__()} - {"and", "or"}
    assert set(costs.OPERATORS) == {*symbols, "~"} == set(operators.OPERATORS)
    assert {kind: set(methods) for kind, methods in sandbox.METHODS.items()} == {
        kind: set(prices) for kind, prices in costs.METHODS.items()
    }


def unpaid_memory(operation, value, args):
    """In bytes, at twice the 32 that a step stands for. An operation that is refused has paid what was allowed."""
    run = Run({}, Limits(steps=20_000, seconds=inf), None, [], holders={})
    tracemalloc.start()
    with suppress(Exception):
        result = operation(run, value, *args)
        if hasattr(result, "__next__") and hasattr(result, "__iter__"):
            run.listed(result)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak - 64 * min(run.steps + STEPS_BETWEEN_CHECKS - run.credit, 20_000 + STEPS_BETWEEN_CHECKS)


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_takes_no_more_memory_than_it_pays_for(name):
    applies, operation = OPERATIONS[name]
    unpaid = [
        (at, place)
        for at, make in enumerate(values(10_000))
        if applies(value := make())
        for place, args in enumerate(arguments(10_000, value))
        # Twice, since the interpreter now and then grows a table of its own, which is no cost of the operation.
        if all(unpaid_memory(operation, make(), args) > 64_000 for _ in range(2))
    ]
    assert unpaid == []


@pytest.mark.parametrize("name", RUNAWAYS)
@pytest.mark.parametrize("with_spans", [False, True])
def test_costly_work_is_refused_by_its_price_and_not_by_the_clock(name, with_spans):
    program = Program(RUNAWAYS[name], {}, NO_CLOCK)
    with pytest.raises(LimitError):
        program.run({"messages": HI}, None, with_spans)


@pytest.mark.parametrize(
    "source",
    [
        "{% set l = [] %}{{ l.append(l) }}",
        "{% set d = {} %}{{ d.update(a=[d]) }}",
        "{% set d = {} %}{{ d.update(a=d.items()) }}{{ d|string }}",
    ],
)
def test_no_container_can_be_made_to_hold_itself(source):
    with pytest.raises(ChatError, match=r"hold itself|Limits\.steps"):
        ChatTemplate(source, limits=NO_CLOCK).render(HI)


@pytest.mark.parametrize(
    "source",
    [
        "{{ a }}" * 70_000,
        "".join(f"{{%set a{n}=1%}}" for n in range(4000)) + "{%if a%}{%endif%}" * 4000,
        "{%if a%}" * 80 + "{{a}}" * 12_000 + "{%endif%}" * 80,
    ],
    ids=["nodes", "names in blocks", "depth"],
)
def test_a_template_that_would_take_long_to_compile_is_refused(source):
    with pytest.raises(LimitError, match=r"Limits\.template_chars"):
        ChatTemplate(source)


def passes(program, variables, with_spans, cache):
    try:
        program.run(variables | {"tools": cache.tools}, None, with_spans, cache)
    except LimitError:
        return False
    return True


@pytest.mark.parametrize("with_spans", [False, True])
@pytest.mark.parametrize(
    "body",
    [
        "{% for n in range(3000) %}{% endfor %}",
        "{% for n in range(99999) %}{% if n > 900 %}{% break %}{% endif %}{% endfor %}",
        "{% for n in range(400) %}<{{ t.name }}>{% endfor %}",
        "{{ range(900)|max }}{% set unused = 'x' * 9000 %}",
    ],
)
def test_a_replayed_loop_meets_the_limits_where_a_first_run_does(body, with_spans):
    """A long request fills the cache. Then the least padding with which a short one passes is sought, both ways."""
    source = "{% set text %}{% for t in tools %}" + body + "{% endfor %}{% endset %}{{ text[1:]|length }}"
    source += "{% for n in range(9000) %}{% endfor %}"
    program, tools = Program(source, {}, Limits(steps=100, steps_per_byte=1, seconds=inf)), [{"name": "f"}] * 4
    used = ToolListCache(tools)
    assert passes(program, {"pad": " " * 2**20}, with_spans, used)
    fails, suffices = 0, 2**20
    while suffices - fails > 1:
        size = (fails + suffices) // 2
        passed = passes(program, {"pad": " " * size}, with_spans, ToolListCache(tools))
        assert passes(program, {"pad": " " * size}, with_spans, used) == passed
        fails, suffices = (fails, size) if passed else (size, suffices)
    assert fails > 10_000


def test_a_value_that_only_a_large_request_allows_is_not_replayed_for_a_small_one():
    program = Program("{% for t in tools %}{{ ('x' * 9000)|length }}{% endfor %}", {}, Limits(output_chars=2000))
    cache = ToolListCache([{}])
    assert passes(program, {"pad": " " * 1000}, False, cache)
    assert not passes(program, {}, False, cache)


def test_a_price_does_not_depend_on_where_a_list_lay_in_memory():
    source = "{% for n in range(3000) %}{% set l = [] %}{% set _ = l.append(n) %}{% set m = [l] %}{% endfor %}ok"
    assert ChatTemplate(source, limits=Limits(steps=400_000, seconds=inf)).render(HI) == "ok"


def test_random_costly_templates_end_in_a_result_or_a_clear_error():
    choose, refused = random.Random(0).choice, 0
    for with_spans in (False, True) * 60:
        try:
            Program(costly_template(choose), {}, NO_CLOCK).run(dict(VARIABLES), None, with_spans)
        except ChatError as error:
            refused += isinstance(error, LimitError)
            assert len(str(error)) < 1100 or isinstance(error, TemplateRaised)
    assert refused > 20
