"""Fuzzes the output parser: python fuzz/parser.py -max_total_time=600

An output is random fragments, or a whole turn with some of its markers damaged. In any chunks, as text or as ids, it
must give the message that the whole output gives, and must not raise. Now and then it is repeated to 30 KB, so that
work which grows faster than the output runs into the harness's limit on time.
"""

import atheris
from harness import fuzz

with atheris.instrument_imports(include=["chatcodec.parsing", "chatcodec.formats"]):
    import families
    import streams
    from chatcodec.formats.opening import opening
    from chatcodec.formats.records import split_markers

CALLS = [("save", {"text": "a b", "count": 1, "tags": ["c"], "other": "d"}), ("save-all", {"path": "e", "flag": True})]
LONG = 30_000


def material(format):
    turns = (streams.turn(format, "Hm.", said, calls) for said, calls in (("", CALLS[1:] * 2), ("So.", CALLS)))
    return format, streams.fragments(format), [split_markers(turn) for turn in turns], streams.Bytes(format)


FORMATS = [material(format) for format in (families.FORMATS | families.VARIANTS).values()]


def check(data):
    source = atheris.FuzzedDataProvider(data)
    format, fragments, turns, vocabulary = source.PickValueInList(FORMATS)
    size, prefilled = source.ConsumeIntInRange(1, 9), source.PickValueInList([0, 0, 0, 1, 3])
    mode, pieces = source.ConsumeIntInRange(0, 255), list(source.PickValueInList([[], *turns]))
    is_damage = bool(pieces)
    while source.remaining_bytes():
        choice = source.ConsumeIntInRange(0, len(fragments) + 7)
        piece = fragments[choice] if choice < len(fragments) else source.ConsumeUnicode(3)
        if is_damage:
            at = source.ConsumeIntInRange(0, len(pieces) - 1)
            pieces[at] = source.PickValueInList(["", pieces[at][:200] * 2, piece, pieces[at] + piece])
        else:
            pieces.append(piece)
    output = "".join(pieces[prefilled:])
    options = {"opening": opening(format, format.header, "".join(pieces[:prefilled])), "repair": mode % 8 != 0}
    whole = streams.check_chunking(format, [output[at : at + size] for at in range(0, len(output), size)], **options)
    assert options["repair"] or "repairs" not in whole
    streams.message(format, output, is_partial=True, **options)
    if mode % 8 == 1:
        ids = vocabulary.encode(
            output.encode(errors="replace").decode(), "".join(pieces[:2]).encode(errors="replace").decode()
        )
        reader = streams.parser(format, vocabulary=vocabulary, **options)
        streams.check_order(streams.fed(reader, ids))
        assert reader.message == streams.message(format, ids, vocabulary=vocabulary, **options)
    if mode == 255 and output and sum(data) % 16 == 0:
        streams.message(format, output * (LONG // len(output)), **options)


if __name__ == "__main__":
    fuzz(check, "-max_len=64")
