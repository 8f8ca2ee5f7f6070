"""A grammar's cost is counted, is the same whatever came before, and what is kept of it is weighed."""

import gc
import json
import tracemalloc

import pytest

from chatcodec.base.cache import MB, Cache, size_of
from chatcodec.base.errors import LimitError
from chatcodec.base.limits import Limits
from chatcodec.base.records import Tool
from chatcodec.formats.opening import Opening
from chatcodec.formats.records import Format
from chatcodec.grammar import metering, printer
from chatcodec.grammar.gbnf import to_gbnf
from chatcodec.grammar.plans import in_any_order, in_order
from chatcodec.grammar.tree import Exact, Grammar, seq
from families import FORMATS
from grammar_engines import Gbnf, Guidance, Llama, constraint

S, N = {"type": "string"}, {"type": "integer"}
SELF = {"$ref": "#"}
NODES = [
    {"type": "object", "properties": {"left": SELF, "op": {"const": op}}, "required": ["left", "op"]} for op in "+-*/"
]
EXPRESSION = {"anyOf": [*NODES, N]}


def tool(*fields):
    return Tool("f", {"properties": {f"a{n}": field for n, field in enumerate(fields)}})


def continued(schema, begun, **options):
    return constraint(
        Format(), opening=Opening(place="content", continued=True, answer=begun), schema=schema, **options
    )


@pytest.mark.parametrize("engine", ["llguidance", "llama.cpp"])
def test_a_deep_prefill_takes_steps_and_rules_in_line_with_its_depth(engine):
    found = continued(EXPRESSION, '{"left": ' * 100 + "1", limits=Limits(schema_nodes=20_000))
    assert len(found.gbnf) < 40_000
    grammar = Guidance(found.lark()) if engine == "llguidance" else Llama(found.gbnf)
    closers = [f', "op": "{op}"}}' for op in "+-*/" * 25]
    assert grammar.admits("2" + "".join(closers))
    assert not grammar.admits("".join(closers[1:]))


def test_an_answer_can_be_continued_from_any_place():
    text = json.dumps({"a": [{"left": {"left": 1, "op": "/"}, "op": "+"}, 22], "b": "x@y.z", "c": {"k": ["\n"]}})
    nodes = json.loads(json.dumps(EXPRESSION).replace('"#"', '"#/$defs/e"'))
    properties = {"a": {"items": {"$ref": "#/$defs/e"}}, "b": S | {"format": "email", "maxLength": 5}, "c": True}
    for cut in range(1, len(text)):
        grammar = Guidance(continued({"properties": properties, "$defs": {"e": nodes}}, text[:cut]).lark())
        assert grammar.admits(text[cut:]), cut
        assert not grammar.admits(text[cut:-1]), cut


@pytest.mark.parametrize("family", ["tagged_json", "key_value_tags"])
def test_a_request_costs_the_same_whatever_was_cached(family, monkeypatch):
    fields = [
        S | {"format": "email", "maxLength": 30},
        S | {"pattern": "^(a*)*<$", "minLength": 2},
        S | {"maxLength": 9},
    ]
    fields += [N | {"multipleOf": 7, "minimum": 3}, {"additionalProperties": N, "properties": {"k": S}}]
    budgets = []
    monkeypatch.setattr(metering.Meter, "__init__", spying(metering.Meter.__init__, budgets))

    def cost(*fields):
        budgets.clear()
        constraint(FORMATS[family], [tool(*fields)], "required")
        return budgets[0].limits.schema_nodes - budgets[0].left

    costs = []
    for earlier in ([], fields, fields[:1], [N | {"minimum": 3}, S | {"format": "email"}]):
        monkeypatch.setattr(metering, "_RESULTS", Cache(32 * MB))
        cost(*earlier)
        costs.append(cost(*fields))
    monkeypatch.setattr(metering, "_RESULTS", Cache(0))
    assert set(costs) == {cost(*fields)}
    assert costs[0] > 2000


def spying(init, budgets):
    def spy(self, budget):
        budgets.append(budget)
        init(self, budget)

    return spy


@pytest.mark.parametrize("family", ["tagged_json", "key_value_tags"])
@pytest.mark.parametrize(("format", "shortest", "notes"), [("uri", 255, 10), ("email", 60, 0)])
def test_ten_bounded_formats_are_taken(family, format, shortest, notes):
    fields = [S | {"format": format, "minLength": 1, "maxLength": shortest + 20 * n} for n in range(10)]
    assert len(constraint(FORMATS[family], [tool(*fields)]).notes) == notes


def test_a_length_beside_a_format_is_exact():
    found = constraint(Format(), schema=S | {"format": "email", "maxLength": 20})
    for grammar in (Gbnf(found.gbnf), Guidance(found.lark())):
        assert [grammar.admits(json.dumps("a" * size + "@b.c")) for size in (0, 1, 16, 17)] == [
            False,
            True,
            True,
            False,
        ]


@pytest.mark.parametrize(
    "field",
    [
        lambda n: S | {"pattern": r"\p{L}" * 5 + str(n)},
        lambda n: S | {"format": "email", "maxLength": 100 + n},
        lambda n: {"type": "number", "minimum": -n - 0.123456789, "maximum": n * 987654.321},
        lambda n: {"properties": {"a": N, "b": N}, "additionalProperties": N, "maxProperties": 200},
        lambda n: {"const": "a" * 50_000},
    ],
)
def test_what_is_costly_to_build_is_charged(field):
    with pytest.raises(LimitError, match="schema_nodes"):
        constraint(FORMATS["tagged_json"], [tool(*map(field, range(100)))], limits=Limits(schema_nodes=10_000))


def test_a_callers_grammar_is_charged():
    with pytest.raises(LimitError, match="schema_nodes"):
        constraint(Format(), grammar="root ::= " + '"a" ' * 5000, limits=Limits(schema_nodes=10_000))


def test_a_small_tree_with_a_huge_text_is_refused(monkeypatch):
    monkeypatch.setattr(printer, "_MOST_CHARS", 100_000)
    node = Exact("a")
    for _ in range(60):
        node = seq(node, node)
    with pytest.raises(LimitError, match="too large"):
        to_gbnf(Grammar(node, {}))


def test_a_grammar_too_large_for_llguidance_is_refused_unloaded():
    with pytest.raises(LimitError, match="llguidance"):
        Guidance("start: " + '"a"{100000000,2000000000} ' * 2000)


def test_a_constraint_does_not_outgrow_its_size():
    def made(n):
        found = constraint(FORMATS["tagged_json"], [tool(S, {"enum": [f"{n} {k}" for k in range(300)]}, N)])
        assert found.eager_gbnf and found.lark()
        return found

    made(0)
    tracemalloc.start()
    try:
        kept = list(map(made, range(5)))
        stated, before = sum(found.size for found in kept), tracemalloc.get_traced_memory()[0]
        del kept
        gc.collect()
        freed = before - tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert stated / 4 < freed < stated


@pytest.mark.parametrize("plan", [in_order((False,) * 600, True, 0, None), in_any_order((True,) * 5, True, 0, 30)])
def test_a_plan_states_no_less_than_its_size(plan):
    assert plan.nbytes / 2 < size_of(plan.states) < plan.nbytes


def test_lark_is_marked_as_llguidances():
    assert constraint(Format(), schema=S).lark().startswith("%llguidance {}\n")


def test_lists_of_scalars_are_shared_only_within_one_type_and_notation():
    texts, counts = ({"type": "array", "items": item} for item in (S, N))
    found = constraint(FORMATS["python_call"], [tool(texts, counts, dict(texts))], schema=dict(texts))
    grammar, call = Guidance(found.lark()), "<|calls|>[f({})]<|calls_end|>".format
    assert grammar.admits(call("a0=['x'], a1=[1], a2=['y']"))
    assert not grammar.admits(call("a1=['x']"))
    assert grammar.admits('["x"]')
    assert not grammar.admits("['x']")
