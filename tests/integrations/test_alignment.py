"""Masks and real ids are carried through an expansion, wherever the result is cut."""

import pytest

from chatcodec import ChatError
from chatcodec.integrations.transformers.alignment import StandIn, restore
from chatcodec.integrations.transformers.chats import Row

IMAGE, FILLER = 99, 2
REAL = [10, 11, 12, IMAGE, 13, 14, 15, 16, IMAGE, IMAGE, 17, 18, 19, 20]
GIVEN = [FILLER if token in (14, 15) else token for token in REAL]
MASK = [int(token >= 15) for token in REAL]


def expanded(values, expansion):
    return [
        each for token, value in zip(REAL, values, strict=True) for each in (expansion if token == IMAGE else [value])
    ]


def carried(ids):
    batch = {"input_ids": [[0, *ids]], "attention_mask": [[0] + [1] * len(ids)]}
    mask = restore(batch, [StandIn("", GIVEN, Row("", REAL, MASK))], {IMAGE})[0]
    return batch["input_ids"][0][1:], mask[1:]


@pytest.mark.parametrize(
    "cut", [slice(None), slice(1, None), slice(2, None), slice(3, None), slice(-1), slice(-2), slice(-4)], ids=str
)
def test_each_token_keeps_its_mask(cut):
    image = [98, IMAGE, IMAGE, 98]
    assert carried(expanded(GIVEN, image)[cut]) == (expanded(REAL, image)[cut], expanded(MASK, [0] * 4)[cut])


def test_a_rewritten_prompt_is_refused():
    with pytest.raises(ChatError, match="rewrote the prompt"):
        carried([token for token in expanded(GIVEN, [IMAGE]) if token != FILLER])
