"""Ways to ask what a printed grammar admits: llguidance, llama.cpp, and random derivations of the GBNF text."""

import ctypes
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from llguidance import LLTokenizer, TokenizerWrapper

import vocabularies
from chatcodec.base.limits import DEFAULT_LIMITS
from chatcodec.formats.opening import Opening
from chatcodec.grammar import constrain, tree
from chatcodec.grammar.analysis import is_nullable, rules_that
from chatcodec.grammar.derivative import after
from chatcodec.grammar.reader import read_gbnf
from chatcodec.grammar.sampler import GrammarSampler
from chatcodec.parsing import Parser

END = 256
START = Opening()


def constraint(format, tools=(), choice="auto", opening=START, **options):
    defaults = {"parallel": True, "schema": None, "strict_schema": False, "grammar": None, "limits": DEFAULT_LIMITS}
    return constrain(format, opening, tools, tool_choice=choice, **defaults | options)


def parsed(format, tools, output, opening=START, repair=True):
    named = {tool.name: tool for tool in tools}
    return Parser(format, opening, named, new_id=lambda name, n: f"id{n}", vocabulary=None, repair=repair).parse(output)


class _Bytes:
    tokens = (*(bytes([byte]) for byte in range(256)), b"<end>")
    eos_token_id, bos_token_id, special_token_ids = END, None, (END,)

    def __call__(self, data):
        return list(data)


@cache
def _byte_tokenizer():
    return LLTokenizer(TokenizerWrapper(_Bytes()))


class Guidance:
    """A Lark grammar on llguidance, with a token for each byte."""

    def __init__(self, lark):
        self.sampler = GrammarSampler(_byte_tokenizer(), lark)

    def admits(self, text):
        matcher = self.sampler._start.deep_copy()
        data = list(text.encode())
        return matcher.try_consume_tokens(data) == len(data) and matcher.is_accepting()


def sample(sampler, size, ends, rng, favoured=(), longest=600):
    """The tokens of a random model under the sampler, less the end token. None if it takes too long to finish."""
    tokens, bias = [], np.zeros(size, dtype=np.float32)
    bias[list(favoured)] = 3
    bias[list(ends)] = 4
    for _ in range(longest):
        logits = sampler.mask(bias + rng.gumbel(size=size).astype(np.float32))
        assert logits.max() > -np.inf, "the sampler is at a dead end"
        sampler.accept(token := int(logits.argmax()))
        if sampler.is_done:
            return tokens
        tokens.append(token)
    return None


class Gbnf:
    """The printed text, read back."""

    def __init__(self, gbnf):
        self.grammar = read_gbnf(gbnf, DEFAULT_LIMITS)[0]

    def admits(self, text):
        rules = dict(self.grammar.rules)
        return is_nullable(after(self.grammar.root, text, rules), rules_that(is_nullable, rules))

    def walk(self, rng, temptations=(), patience=300, longest=None):
        """A random text of the grammar. Wherever it can, it goes on with one of the temptations.

        None if it grows past `longest`.
        """
        out, waiting, wanted = [], [self.grammar.root], ""
        while waiting:
            if longest and len(out) > longest:
                return None
            match waiting.pop():
                case tree.Exact(text):
                    out.append(text)
                    wanted = wanted.removeprefix(text)
                case tree.Chars(members):
                    if not wanted and temptations and rng.random() < 0.2:
                        wanted = rng.choice(temptations)
                    if not (wanted and _holds(members, wanted[0])):
                        wanted = _character(rng, members)
                    out.append(wanted[0])
                    wanted = wanted[1:]
                case tree.Seq(items):
                    waiting += reversed(items)
                case tree.Choice(items):
                    eager = [item for item in items if wanted and _starts_with(item, wanted[0])]
                    stops = len(out) > patience and tree.EMPTY in items and rng.random() < 0.8
                    waiting.append(tree.EMPTY if stops else rng.choice(eager or items))
                case tree.Repeat(item, least, most):
                    more = rng.choice((0, 0, 1, 1, 2, 5)) if len(out) < patience else 0
                    if wanted and _starts_with(item, wanted[0]):
                        more = len(wanted)
                    waiting += [item] * (least + more if most is None else min(least + more, most))
                case tree.Ref(key):
                    waiting.append(self.grammar.rules[key])
                case tree.Rule(_, body) | tree.Lexeme(body):
                    waiting.append(body)
        return "".join(out)


def _holds(members, character):
    return any(first <= ord(character) <= last for first, last in members)


def _starts_with(node, character):
    while isinstance(node, tree.Seq) and node.items:
        node = node.items[0]
    return isinstance(node, tree.Chars) and _holds(node.ranges, character)


def _character(rng, members):
    usual = [character for character in "abz09 \n\"'\\<>/{}[],=é漢🙂" if _holds(members, character)]
    first, last = rng.choice(members)
    return rng.choice(usual) if usual and rng.random() < 0.6 else chr(rng.randint(max(first, min(last, 1)), last))


@cache
def _llama():
    llama = pytest.importorskip("llama_cpp")
    quiet = llama.llama_log_callback(lambda *_: None)
    llama.llama_log_set(quiet, None)
    with tempfile.TemporaryDirectory() as folder:
        vocabularies.write_gguf(path := Path(folder) / "vocab.gguf")
        settings = llama.llama_model_default_params()
        settings.vocab_only = True
        vocabulary = llama.llama_model_get_vocab(llama.llama_model_load_from_file(bytes(path), settings))
    pieces, buffer = {}, ctypes.create_string_buffer(256)
    for token in range(llama.llama_vocab_n_tokens(vocabulary)):
        size = llama.llama_token_to_piece(vocabulary, token, buffer, 256, 0, True)
        pieces[buffer.raw[:size]] = token
    return llama, vocabulary, pieces, quiet


class Llama:
    """A GBNF grammar on llama.cpp itself, lazy if there are patterns. The test is skipped if that is not installed."""

    def __init__(self, gbnf, patterns=()):
        self.llama, self.vocabulary, self.pieces, _ = _llama()
        if patterns:
            listed = (ctypes.c_char_p * len(patterns))(*(pattern.encode() for pattern in patterns))
            self.start = self.llama.llama_sampler_init_grammar_lazy_patterns(
                self.vocabulary, gbnf.encode(), b"root", listed, len(patterns), None, 0
            )
        else:
            self.start = self.llama.llama_sampler_init_grammar(self.vocabulary, gbnf.encode(), b"root")
        assert self.start, "llama.cpp cannot load the grammar"

    def __del__(self):
        if getattr(self, "start", None):
            self.llama.llama_sampler_free(self.start)

    def admits(self, text):
        llama = self.llama
        sampler = llama.llama_sampler_clone(self.start)
        try:
            for byte in text.encode():
                if not self._allows(sampler, token := self.pieces[bytes([byte])]):
                    return False
                llama.llama_sampler_accept(sampler, token)
            return self._allows(sampler, llama.llama_vocab_eos(self.vocabulary))
        finally:
            llama.llama_sampler_free(sampler)

    def _allows(self, sampler, token):
        llama = self.llama
        candidate = (llama.llama_token_data * 1)(llama.llama_token_data(token, 1.0, 0.0))
        llama.llama_sampler_apply(sampler, ctypes.byref(llama.llama_token_data_array(candidate, 1, -1, False)))
        return candidate[0].logit > -1e30
