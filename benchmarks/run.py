"""Times every feature beside its peers, and prints a Markdown table. Name parts to run only those."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")

import outputs
import processes
import prompts


def script(name):
    print(flush=True)
    subprocess.run([sys.executable, Path(__file__).parent / name], check=True)


TIMED = (
    *(processes.startup, prompts.first_use, prompts.render, prompts.apply, prompts.tokens, prompts.masks),
    *(outputs.parsing, outputs.grammars, outputs.sampling, processes.commands),
)
PARTS = {part.__name__: part for part in TIMED}
PARTS |= {"datasets": partial(script, "datasets_speed.py"), "server": partial(script, "server_speed.py")}
PARTS["wrapper"] = partial(script, "wrapper_speed.py")

if __name__ == "__main__":
    if not PARTS.keys() >= set(sys.argv[1:]):
        sys.exit(f"the parts are {', '.join(PARTS)}")
    print("| What | chatcodec | Times as fast as |\n|---|---|---|", flush=True)
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
