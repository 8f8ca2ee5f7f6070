"""Fuzzes the template compiler against Jinja's own result, and for ways out of the sandbox.

Run it as `python fuzz/compiler.py -max_total_time=600`.
"""

import sys
import warnings
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
with atheris.instrument_imports(include=["chatcodec"]):
    from chatcodec import ChatError
    from chatcodec.jinja import Program

from random_templates import LIMITS, PRIVATE, VARIABLES, Writer, compare, escape_attempts

warnings.simplefilter("ignore")


def run(source):
    """Only a ChatError may come out."""
    try:
        return Program(source, {}, LIMITS).run(dict(VARIABLES), None)[0]
    except ChatError:
        return ""


def one_input(data):
    provider = atheris.FuzzedDataProvider(data)

    def choose(options):
        return options[provider.ConsumeIntInRange(0, len(options) - 1)]

    writer, mode = Writer(choose), choose(range(4))
    if mode == 0:
        run(provider.ConsumeUnicode(400))
    elif mode == 1:
        source = choose(escape_attempts(writer.expression(2), choose(PRIVATE)))
        assert run(source) in ("", "False"), source
    else:
        compare(writer.template())


if __name__ == "__main__":
    atheris.Setup(sys.argv, one_input)
    atheris.Fuzz()
