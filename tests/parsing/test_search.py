"""Long texts are searched by leaps, which must pass no marker."""

import random

import pytest

from chatcodec.parsing.matching import Search

TARGETS = ("</think>", "<|end|>", "[CALLS]")


@pytest.mark.parametrize("gap", [0, 20, 150, 3000])
def test_the_first_target_is_found_among_false_starts(gap):
    search, rng = Search(TARGETS), random.Random(gap)
    for _ in range(200):
        pieces = rng.choices(["<", "[", "</thin", "[CALL"], k=rng.randrange(60)) + rng.sample(TARGETS, rng.randrange(3))
        rng.shuffle(pieces)
        text = "".join(piece + "." * rng.randint(1, gap + 1) for piece in pieces)
        at = rng.randint(0, len(text))
        places = [place for target in TARGETS if (place := text.find(target, at)) >= 0]
        assert search.find(text, at) == min(places, default=len(text))
