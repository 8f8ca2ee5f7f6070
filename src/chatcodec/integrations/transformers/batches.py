"""Turns rows of safe ids into the `BatchEncoding` that transformers' tokenizer gives for their text."""

from typing import Any

from chatcodec.base.records import Json
from chatcodec.integrations.transformers.alignment import restore, stand_in
from chatcodec.integrations.transformers.chats import Row
from chatcodec.integrations.transformers.subclasses import ArgumentError
from chatcodec.tokens import Tokenizer

_OURS = frozenset({"padding", "truncation", "max_length", "padding_side", "pad_to_multiple_of", "verbose"})
_OF_TEXT = ("return_offsets_mapping", "return_overflowing_tokens")


def batch_of(rows: list[Row], is_batch: bool, tensors: Any, options: Json, theirs: Any, ours: Tokenizer) -> Any:
    """`options` are those of the tokenizer's `__call__`."""
    from transformers import BatchEncoding

    try:
        if _OURS.issuperset(options) and type(options["truncation"]) is bool:
            data, encodings = _from_ids(rows, theirs, **options), None
        else:
            data, encodings = _from_text(rows, options, theirs, ours)
        if not (is_batch or tensors or options.get("return_overflowing_tokens")):
            data = {key: value[0] if isinstance(value[0], list) else value for key, value in data.items()}
        return BatchEncoding(data, encodings, tensor_type=tensors)
    except (ValueError, TypeError, OverflowError) as error:
        raise ArgumentError(str(error)) from error


def _from_ids(
    rows: list[Row],
    theirs: Any,
    padding: Any,
    truncation: bool,
    max_length: int | None,
    padding_side: str | None = None,
    **options: Any,
) -> Json:
    if max_length is not None and (isinstance(max_length, bool) or max_length < 0):
        raise ArgumentError("must be a number of tokens", "max_length")
    ids, masks = [row.ids for row in rows], [row.mask for row in rows if row.mask is not None]
    if truncation:
        limit, is_right = (
            theirs.model_max_length if max_length is None else max_length,
            theirs.truncation_side == "right",
        )
        ids, masks = (
            [each if len(each) <= limit else each[:limit] if is_right else each[len(each) - limit :] for each in column]
            for column in (ids, masks)
        )
    data: Json = {"input_ids": ids}
    for name, value in (("token_type_ids", 0), ("attention_mask", 1)):
        if name in theirs.model_input_names:
            data[name] = [[value] * len(each) for each in ids]
    if padding is not False:
        length = None if padding is True else max_length
        data = dict(theirs.pad(data, padding, length, padding_side=padding_side, **options))
        is_right = (padding_side or theirs.padding_side) == "right"
        fills = ([0] * (len(padded) - len(mask)) for padded, mask in zip(data["input_ids"], masks, strict=False))
        masks = [mask + fill if is_right else fill + mask for mask, fill in zip(masks, fills, strict=True)]
    return data | {"assistant_masks": masks} if masks else data


def _from_text(rows: list[Row], options: Json, theirs: Any, ours: Tokenizer) -> tuple[Json, Any]:
    """For the rarer options, the tokenizer itself encodes."""
    given = [stand_in(row, theirs, ours) for row in rows]
    is_changed, with_masks = any(each.text != each.row.text for each in given), rows[0].mask is not None
    for name in filter(options.get, _OF_TEXT):
        if is_changed:
            raise ArgumentError("cannot be given for a conversation whose input spells a control token", name)
        if with_masks and name == "return_overflowing_tokens":
            raise ArgumentError("cannot go with return_assistant_tokens_mask", name)
    batch = theirs([each.text for each in given], add_special_tokens=False, **options)
    masks = restore(batch, given) if is_changed or with_masks else None
    return {**batch, **({"assistant_masks": masks} if with_masks else {})}, None if is_changed else batch.encodings
