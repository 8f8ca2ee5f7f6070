"""A cache holds no more than its room, by what its entries really take."""

import tracemalloc
from fractions import Fraction

import pytest
from msgspec import Struct

from chatcodec.base.cache import MB, Cache, cached, size_of


class Record(Struct, dict=True):
    field: object


class Slotted:
    __slots__ = ("field", "unset")

    def __init__(self, field):
        self.field = field


class Instance:
    def __init__(self, field):
        self.field = field


def with_attribute(text):
    record = Record(None)
    record.later = text
    return record


HOLDERS = [Record, Slotted, Instance, with_attribute, lambda text: {text: 1}, lambda text: [({1: {text}},)]]


@pytest.mark.parametrize("hold", HOLDERS)
def test_size_is_of_all_that_is_held(hold):
    text = "a" * 100_000
    assert 100_000 < size_of(hold(text), hold(text)) < 105_000


def test_size_of_what_holds_itself_or_is_deep():
    looped, deep = [], ()
    looped.append(looped)
    for _ in range(5000):
        deep = (deep,)
    assert size_of(looped) < 200
    assert size_of(deep) > 5000 * 40


def test_memory_stays_within_the_room():
    cache = Cache(MB)
    tracemalloc.start()
    try:
        for n in range(1500):
            cache.put(f"key {n}", [Record(Fraction(n, k + 1)) for k in range(n % 20)] + ["a" * n])
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert MB / 3 < held < MB


def test_what_is_used_again_stays():
    cache = Cache(100)
    cache.put("kept", 1, 10)
    for n in range(50):
        cache.put(n, n, 10)
        assert cache.get("kept") == 1
    assert cache.get(0) is None


def test_a_value_that_grows_is_weighed_again():
    cache = Cache(100)
    cache.put("other", 1, 10)
    for weight in range(1, 41):
        cache.put("growing", 2, weight)
    assert (cache.get("other"), cache.get("growing")) == (1, 2)
    cache.put("growing", 2, 51)
    assert cache.get("growing") is None


def test_a_function_is_called_again_only_for_what_is_too_large():
    calls = []

    @cached(10_000)
    def text(size):
        calls.append(size)
        return "a" * size or None

    assert [text(size) for size in (0, 0, 1, 1)] == [None, None, "a", "a"]
    assert text(9000) == text(9000)
    assert calls == [0, 1, 9000, 9000]
