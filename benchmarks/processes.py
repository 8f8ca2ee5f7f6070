"""What a new process pays: the import, loading a model, and each command. These are wall-clock times."""

import json
import tempfile
from pathlib import Path

import gguf
from huggingface_hub import snapshot_download

from chatcodec import ChatTemplate
from timing import cost, process_seconds, row
from workloads import agent, corpus, families

THEIRS = """import json, sys; from transformers import AutoTokenizer
request = json.load(open(sys.argv[2]))
AutoTokenizer.from_pretrained(sys.argv[1]).apply_chat_template(
    request["messages"], request["tools"], chat_template=open(sys.argv[3]).read(), tokenize=sys.argv[4] == "ids")"""


def startup():
    row("`import chatcodec`", process_seconds("-c", "import chatcodec", runs=15) - process_seconds("-c", "", runs=15))
    with tempfile.TemporaryDirectory() as folder:
        writer = gguf.GGUFWriter(path := f"{folder}/large.gguf", "llama")
        writer.add_token_list([f"token{n}" for n in range(262_144)])
        writer.add_token_merges([f"token {n}" for n in range(500_000)])
        writer.add_eos_token_id(262_143)
        writer.add_chat_template(families.source("tagged_json"))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.close()
        row("Load a GGUF with 262,144 tokens and 500,000 merges", cost(ChatTemplate.load, [path] * 5))


def commands():
    model = snapshot_download(corpus.SMALL_MODEL, allow_patterns=["token*.json", "special*.json", "*config.json"])
    template = Path(families.__file__).parent / "templates" / "tagged_json.jinja"
    with tempfile.TemporaryDirectory() as folder:
        request, output = Path(folder) / "request.json", Path(folder) / "output.txt"
        output.write_text('<tool_call>\n{"name": "tool_0", "arguments": {"text": "a"}}\n</tool_call>')
        for steps in (24, 240):
            request.write_text(json.dumps(agent(steps)))
            peer = {
                kind: process_seconds("-c", THEIRS, model, request, template, kind, runs=3) for kind in ("text", "ids")
            }
            for command, extra, kind in (
                ("render", [], "text"),
                ("apply", ["--ids"], "ids"),
                ("parse", [output], ""),
                ("inspect", [], ""),
            ):
                seconds = process_seconds(
                    "-m", "chatcodec", command, model, request, *extra, "--template", template, runs=3
                )
                name = f"{command} --ids" if kind == "ids" else command
                row(
                    f"`chatcodec {name}`, {steps} tool steps", seconds, **({"transformers": peer[kind]} if kind else {})
                )
