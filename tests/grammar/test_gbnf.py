"""A caller's own GBNF, patterns and triggers."""

import itertools
import random
import re

import pytest

from chatcodec.base.errors import LimitError, RequestError
from chatcodec.base.records import Tool
from chatcodec.formats.records import Format
from chatcodec.grammar import GrammarTrigger, sampler_triggers
from chatcodec.grammar.automata import admits
from chatcodec.grammar.gbnf import to_gbnf
from chatcodec.grammar.regex import UnsupportedPattern, from_pattern
from chatcodec.grammar.tree import Grammar
from grammar_engines import Gbnf, Guidance, Llama, constraint

TEXTS = ["".join(letters) for size in range(5) for letters in itertools.product("ab1\n", repeat=size)]


@pytest.mark.parametrize(
    "source",
    [
        'root ::= num "1"\nnum ::= [0-9]+',
        'root ::= [^b]* "ab" | .',
        'root ::= "a" root "b" | "ab" "1"? | "\\n"',
        'root ::= start{1,2} # note\r\n\r\nstart ::= ( "a" |\n "ab" ) [\\x31\\n]*\r\n',
        'root ::= | "a" ("b" | ) [a-b]{2}',
        'root ::= "a"\nroot ::= "b"+',
    ],
)
def test_a_callers_grammar_keeps_its_language(source):
    found = constraint(Format(), grammar=source)
    expected = list(filter(Llama(source).admits, TEXTS))
    assert expected
    for engine in (Guidance(found.lark()), Llama(found.gbnf), Llama(found.eager_gbnf)):
        assert list(filter(engine.admits, TEXTS)) == expected


def test_a_grammar_is_passed_on_unless_engines_would_misread_it():
    assert constraint(Format(), grammar='root ::= "a"{2}').gbnf == 'root ::= "a"{2}'
    large = Llama(constraint(Format(), grammar='\ufeffroot ::= ("a" "b"?){0,3000}').gbnf)
    assert large.admits("a" * 3000)
    assert not large.admits("a" * 3001)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("", "'root' is not defined"),
        ("root ::= other", "'other' is not defined"),
        ('root ::= "a"\nmy_rule ::= "b"', "line 2"),
        ('root ::= "a"\n | "b"', "line 2"),
        ('root ::= "\\/"', "line 1"),
        ('root ::= ("a"', "expected '\\)'"),
        ('root ::= "a"{3,2}', "rising"),
        ('root ::= x root "a" | "b"\nx ::= "c"?', "left-recursive"),
        ('root ::= ("a"?)*', "can be empty"),
        ('root ::= "a" root', "no finite text"),
        ("root ::= " + "(" * 5000, "nest"),
        ('root ::= "a"' + "+" * 5000, "counts"),
        ("root ::= r0\n" + "".join(f"r{n} ::= r{n + 1}\n" for n in range(3000)) + 'r3000 ::= "a"', "chain"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_gbnf_is_refused(source, words):
    with pytest.raises(RequestError, match=words) as caught:
        constraint(Format(), grammar=source)
    assert caught.value.path == "grammar"


def test_a_chain_that_would_crash_llguidance_is_refused():
    source = "root ::= r0\n" + "".join(f'r{n} ::= "a" r{n + 1} | "b"\n' for n in range(5000)) + 'r5000 ::= "c"'
    found = constraint(Format(), grammar=source)
    with pytest.raises(LimitError, match="llguidance"):
        found.lark()


def test_a_grammar_cannot_go_with_calls():
    with pytest.raises(RequestError, match="tool_choice"):
        constraint(Format(), [Tool("f", {})], grammar='root ::= "a"')


@pytest.mark.parametrize(
    "pattern",
    [
        "ab", "^a|b$", "(^a|b)1", "^(a$|b)", "^(?:a|ab)*1?$", r"^[^\d\n]{2,3}$", r"^\w\W", "^.{2}$", r"^(a*)*\x62$",
        "^(?!ab)(?=.*1)[a-b1]+$", "^a{2,}?$", "^$", r"^[\s\S]b", "^(?P<x>a|)+b$", "^[a-]$", "(?i)^A[B-C]", "(?s)^a.b", "(?i:A)b",
    ],
)  # fmt: skip
def test_a_pattern_matches_as_it_does_in_python(pattern):
    node = from_pattern(pattern)
    texts = [text for text in TEXTS if not text.endswith("\n")]
    assert [text for text in texts if admits(node, text)] == [text for text in texts if re.search(pattern, text)]
    printed, rng = Gbnf(to_gbnf(Grammar(node, {}))), random.Random(0)
    assert all(re.search(pattern, printed.walk(rng)) for _ in range(30))


def test_unicode_properties():
    assert [admits(from_pattern(r"^\p{Lu}\P{L}$"), text) for text in ("É1", "é1", "ÉÉ")] == [True, False, False]


@pytest.mark.parametrize(
    "pattern", ["(", "a)", "[a", "a**", "a$b", "(?x)a", "(?<=a)b", r"\bx", "[b-a]", "\\", "(" * 999]
)
def test_other_patterns_are_refused(pattern):
    with pytest.raises(UnsupportedPattern):
        from_pattern(pattern)


def test_sampler_triggers():
    kinds = [("word", "[a.b]"), ("pattern", "a+"), ("token", "<x>", 7)]
    kinds += [("pattern_full", full) for full in ("a", "^a$", r"a\$", "a|b", "(a|b)", "")]
    assert sampler_triggers([GrammarTrigger(*kind) for kind in kinds]) == (
        [r"\[a\.b\]", "a+", "^a$", "^a$", r"^a\$$", "^(?:a|b)$", "^(a|b)$", "^$"],
        [7],
    )
    with pytest.raises(RequestError):
        sampler_triggers([GrammarTrigger("token", "<x>")])
