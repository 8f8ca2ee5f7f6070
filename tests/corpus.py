"""Real templates, read from a folder outside the project. Tests that need them skip where it is absent."""

import json
import os
from functools import cache
from pathlib import Path

FOLDER = Path(os.environ.get("CHATCODEC_CORPUS", Path(__file__).resolve().parents[2] / "shared" / "corpus"))
INDEX = json.loads((FOLDER / "templates.json").read_bytes()) if FOLDER.is_dir() else {}
SLUGS = sorted(INDEX)
TOOL_SLUGS = [slug for slug in SLUGS if INDEX[slug]["tools"]]
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def source(slug):
    return (FOLDER / "templates" / f"{slug}.jinja").read_bytes().decode()


def special_tokens(slug):
    return {"bos_token": INDEX[slug]["bos_token"] or "<s>", "eos_token": INDEX[slug]["eos_token"] or "</s>"}


@cache
def template(slug):
    from chatcodec import ChatTemplate

    return ChatTemplate(source(slug), **special_tokens(slug))
