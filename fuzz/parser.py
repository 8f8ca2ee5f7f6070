"""Fuzzes the output parser: python fuzz/parser.py -max_total_time=600

Any text, in any chunks, for any family, must give the message that the whole text gives, and must not raise.
"""

import sys
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

with atheris.instrument_imports(include=["chatcodec.parsing", "chatcodec.formats"]):
    import families
    import streams
    from chatcodec.formats.opening import opening

FORMATS = [(format, streams.fragments(format)) for format in (families.FORMATS | families.VARIANTS).values()]


def run(data):
    source = atheris.FuzzedDataProvider(data)
    format, fragments = source.PickValueInList(FORMATS)
    size, prefilled = source.ConsumeIntInRange(1, 9), source.PickValueInList([0, 0, 0, 1, 3])
    pieces = []
    while source.remaining_bytes():
        choice = source.ConsumeIntInRange(0, len(fragments) + 7)
        pieces.append(fragments[choice] if choice < len(fragments) else source.ConsumeUnicode(3))
    output = "".join(pieces[prefilled:])
    start = opening(format, format.header, "".join(pieces[:prefilled]))
    streams.check_chunking(format, [output[at : at + size] for at in range(0, len(output), size)], opening=start)
    streams.message(format, output, is_partial=True, opening=start)


if __name__ == "__main__":
    atheris.Setup([*sys.argv, "-max_len=96"], run)
    atheris.Fuzz()
