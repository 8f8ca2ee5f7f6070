"""Carries safe ids and their masks through a processor, which takes only text and expands the placeholders in it.

The processor is given text that its tokenizer encodes to the safe ids. A run that has no such text, because it spells a
control token, is stood in for by as many *filler* tokens. The processor pads, truncates and counts as it always does,
and then the real ids are written over the filler:

    safe ids      User: <image> Is < image > a tag?
    given         User: <image> F  F F     F F F  F
    returned      User: <image><image><image> F  F F     F F F  F
    restored      User: <image><image><image> Is < image > a tag?
"""

from collections.abc import Callable, Container, Iterator, Sequence
from functools import partial
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from chatcodec.integrations.transformers.chats import Row
from chatcodec.integrations.transformers.subclasses import ArgumentError
from chatcodec.tokens import Tokenizer


class StandIn(NamedTuple):
    """Text for transformers, and the ids that it gives, which are as many as those of `row`."""

    text: str
    ids: list[int]
    row: Row


def stand_in(row: Row, theirs: Any, ours: Tokenizer, placeholders: Container[int] = ()) -> StandIn:
    encode: Callable[[str], list[int]] = partial(theirs.encode, add_special_tokens=False, verbose=False)
    if encode(row.text) == row.ids:
        return StandIn(row.text, row.ids, row)
    usable = [text for text in (theirs.eos_token, *ours.controls) if text in ours.controls]
    filler = next((text for text in usable if ours.controls[text] not in placeholders), "")
    texts, ids, lead = [], list[int](), encode(filler)
    for is_control, group in groupby(row.ids, set(ours.controls.values()).__contains__):
        text = ours.decode(run := list(group))
        if filler and not is_control and (encode(filler + text) != lead + run if ids else encode(text) != run):
            text, run = filler * len(run), lead * len(run)
        texts.append(text)
        ids += run
    return StandIn("".join(texts), ids, row)


def restore(batch: Any, given: Sequence[StandIn], placeholders: Container[int] = ()) -> list[list[int]]:
    """Writes the real ids into the `input_ids` of a batch, and returns the mask of each row. No expansion is in it."""
    masks = []
    for at, (_, ids, row) in enumerate(given):
        target = batch["input_ids"][at]
        masks.append(mask := [0] * len(target))
        if row.mask is None and ids == row.ids:
            continue
        seen = _listed(batch["attention_mask"][at]) if "attention_mask" in batch else [1] * len(target)
        first = seen.index(1) if 1 in seen else 0
        for source, place in _pairs(ids, _listed(target)[first : first + sum(seen)], placeholders):
            mask[first + place] = row.mask[source] if row.mask else 0
            if ids[source] != row.ids[source]:
                target[first + place] = row.ids[source]
    return masks


def _listed(values: Any) -> list[int]:
    listed: list[int] = values.tolist() if hasattr(values, "tolist") else values
    return listed


def _pairs(ids: list[int], expanded: list[int], placeholders: Container[int]) -> Iterator[tuple[int, int]]:
    """The place in `ids` and in `expanded` of each token that both have, found run by run between the placeholders."""
    before, after = ("".join(map(chr, each)) for each in (ids, expanded))  # As text, they can be searched quickly.
    edges = [-1, *(at for at, token in enumerate(ids) if token in placeholders), len(ids)]
    done, has_both_ends = 0, before[:2] in after[:4] and after.endswith(before[-2:])
    for gap, end in pairwise(edges):
        # The token next to a placeholder may merge with its expansion, or be replaced along with it.
        inner = gap + 1 + (gap >= 0)
        core = before[inner : max(end - (end < len(ids)), 0)]
        if core:
            if (found := _find(core, after, done, gap < 0)) is None:
                if has_both_ends:
                    raise ArgumentError("the processor rewrote the prompt's text, so its ids cannot be lined up")
                continue
            done = found + len(core)
        elif end == len(ids) > gap + 1:
            found = len(after) - (end - inner)
        else:
            continue
        for source in range(gap + 1, end):
            if 0 <= (place := source + found - inner) < len(after) and after[place] == before[source]:
                yield source, place


def _find(core: str, text: str, start: int, is_first: bool) -> int | None:
    """Where `core` starts in `text`. Truncation may have cut the start of the first run, or the end of any."""
    if (found := text.find(core, start)) >= 0:
        return found
    head, tail = _overlap(core, text[start:]), _overlap(core[::-1], text[::-1]) if is_first else 0
    if tail > head:
        return tail - len(core)
    return len(text) - head if head else None


def _overlap(core: str, text: str) -> int:
    """The length of the longest end of `text` that `core` starts with."""
    at = text.find(core[0], max(len(text) - len(core), 0))
    while at >= 0 and not core.startswith(text[at:]):
        at = text.find(core[0], at + 1)
    return len(text) - at if at >= 0 else 0
