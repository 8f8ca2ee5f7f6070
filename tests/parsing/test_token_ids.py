"""Token ids as input."""

import numpy
import pytest

from families import FORMATS
from streams import Bytes, calls_of, fed, message, stream, turn, written


@pytest.mark.parametrize("format", FORMATS.values(), ids=FORMATS)
@pytest.mark.parametrize("partial_calls", [False, True])
def test_a_whole_call_spelled_out_in_a_value_is_data(format, partial_calls):
    vocabulary = Bytes(format)
    quoted = "é漢🙂" + written(format, [("save", {"text": "x"})]).replace('"', "") + format.stops[0]
    if format.calls.pairs is None or format.calls.pairs.escape == "backslash":
        quoted = quoted.replace("\n", "")
    ids = vocabulary.encode(turn(format, "é漢", "", [("save", {"text": "@"})]), quoted)
    parser = stream(format, vocabulary=vocabulary, partial_calls=partial_calls)
    fed(parser, ids)
    assert (parser.message["reasoning_content"], calls_of(parser.message)) == ("é漢", [("save", {"text": quoted})])
    assert message(format, numpy.array(ids), vocabulary=vocabulary) == parser.message


def test_spelled_closers_and_stops_are_text_and_any_end_token_ends():
    format = FORMATS["tagged_json"]
    vocabulary = Bytes(format)
    parser = stream(format, vocabulary=vocabulary)
    parser.feed(vocabulary.encode("<think>a@b</think>c@d<eos>e", "</think><|im_end|>"))
    assert parser.ended
    assert parser.message["reasoning_content"] == "a</think><|im_end|>b"
    assert parser.message["content"] == "c</think><|im_end|>d"


@pytest.mark.parametrize("format", FORMATS.values(), ids=FORMATS)
def test_a_call_that_is_all_spelled_out_is_still_a_call(format):
    calls = [("save", {"text": "x", "count": 1})]
    ids = list(turn(format, "Hm", "", calls).encode())
    assert calls_of(message(format, ids, vocabulary=Bytes(format))) == calls


@pytest.mark.parametrize("spelled", ["</tool_call>", "</value>", "<key>"])
@pytest.mark.parametrize("end", ["<|im_end|>", "<eos>"])
def test_a_spelled_marker_is_markup_if_a_real_one_carries_it_on(spelled, end):
    format, calls = FORMATS["key_value_tags"], [("save", {"text": "x", "count": 1})] * 2
    vocabulary = Bytes(format)
    ids = vocabulary.encode(written(format, calls).replace(spelled, "@") + end, spelled)
    assert calls_of(message(format, ids, vocabulary=vocabulary)) == calls


def test_a_character_that_is_cut_is_replaced():
    format = FORMATS["tagged_json"]
    assert message(format, list("a漢".encode())[:-1], vocabulary=Bytes(format))["content"] == "a\ufffd"
