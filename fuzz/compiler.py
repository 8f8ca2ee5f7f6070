"""Fuzzes the template compiler: against Jinja's own result, for ways out of the sandbox, and for work that is not paid.

Run it as `python fuzz/compiler.py -max_total_time=600`.
"""

import warnings
from math import inf

import atheris
from harness import fuzz

with atheris.instrument_imports(include=["chatcodec"]):
    import chatcodec.jinja.compiler  # noqa: F401
    from chatcodec import ChatError, Limits
    from chatcodec.jinja import Program

from jinja.costly_templates import costly_template
from random_templates import LIMITS, PRIVATE, VARIABLES, Writer, compare, escape_attempts

warnings.simplefilter("ignore")
PRICES_ONLY = Limits(steps=400_000, seconds=inf)
"""With no clock to stop it, work that costs more than it pays runs into the harness's limits."""


def run(source, limits=LIMITS, with_spans=False):
    """Only a ChatError may come out."""
    try:
        return Program(source, {}, limits).run(dict(VARIABLES), None, with_spans)[0]
    except ChatError:
        return ""


def one_input(data):
    provider = atheris.FuzzedDataProvider(data)

    def choose(options):
        return options[provider.ConsumeIntInRange(0, len(options) - 1)]

    writer, mode = Writer(choose), choose(range(6))
    if mode == 0:
        run(provider.ConsumeUnicode(400))
    elif mode == 1:
        source = choose(escape_attempts(writer.expression(2), choose(PRIVATE)))
        assert run(source) in ("", "False"), source
    elif mode < 4:
        run(costly_template(choose), PRICES_ONLY, with_spans=mode == 3)
    else:
        compare(writer.template())


if __name__ == "__main__":
    fuzz(one_input, "-len_control=0", "-max_len=400")
