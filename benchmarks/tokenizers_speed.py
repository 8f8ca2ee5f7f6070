"""Request to ids on real vocabularies of each form, beside transformers. Prints a Markdown table.

    CHATCODEC_TOKENIZERS=FOLDER python benchmarks/tokenizers_speed.py [NAME...]

FOLDER has a `.tar.xz` archive of each model's tokenizer files. A request is 21 messages of text that neither side
has seen. The prose and code are the standard library's. The Chinese is the Chinese words of the largest vocabulary,
drawn by Zipf's law. Times are CPU time. Load time and memory are those of a new process, up to its first ids.
"""

import asyncio
import json
import os
import pydoc_data.topics
import random
import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from chatcodec import ChatTemplate, load_tokenizer
from chatcodec.tokens.loading import find_vocabulary
from timing import cost

SOURCE = "{% for m in messages %}{{ m.role + '\n' + m.content + eos_token }}{% endfor %}{{ 'assistant\n' }}"
REQUESTS, MESSAGES, BYTES = 15, 21, 1000
LOAD = """
import sys, time, psutil
from chatcodec import ChatTemplate, load_tokenizer
params, process = ChatTemplate("{{ messages[0].content }}").apply([{"role": "user", "content": "Hi"}]), psutil.Process()
memory, start = process.memory_info().rss, time.process_time()
params.tokenize_prompt(load_tokenizer(sys.argv[1]))
print(f"{time.process_time() - start:.1f} s | {(process.memory_info().rss - memory) >> 20} MB")
"""


def chinese(tokenizer):
    rng, texts = random.Random(0), (tokenizer.decode([number]) for number in range(tokenizer.size))
    words = [text for text in texts if re.fullmatch("[\u4e00-\u9fff]+", text)]
    drawn = rng.choices(words, [1 / (rank + 10) for rank in range(len(words))], k=REQUESTS * MESSAGES * BYTES // 2)
    return "".join(word + rng.choice([""] * 12 + ["，", "。"]) for word in drawn)


def requests(text):
    """One more than are timed, to warm up on."""
    size = BYTES * len(text) // len(text.encode())
    texts = iter(text[at : at + size] for at in range(0, len(text), size))
    roles = ["assistant" if number % 2 else "user" for number in range(MESSAGES)]
    return [[{"role": role, "content": next(texts)} for role in roles] for _ in range(REQUESTS + 1)]


def peer_of(file, eos):
    """transformers' fastest tokenizer for the file. Where it needs the model's own code, its converter stands in."""
    from transformers import AutoTokenizer, PreTrainedTokenizerFast
    from transformers.convert_slow_tokenizer import TikTokenConverter
    from transformers.integrations.mistral import convert_tekken_tokenizer

    if file.suffix == ".gguf":
        return AutoTokenizer.from_pretrained(file.parent, gguf_file=file.name)
    if file.name == "tekken.json":
        return convert_tekken_tokenizer(str(file))
    if "auto_map" in json.loads((file.parent / "tokenizer_config.json").read_bytes()):
        return PreTrainedTokenizerFast(tokenizer_object=TikTokenConverter(str(file)).converted(), eos_token=eos)
    return AutoTokenizer.from_pretrained(file.parent)


def measure(name, file, workloads):
    load = subprocess.check_output([sys.executable, "-c", LOAD, file], text=True).strip()
    tokenizer = load_tokenizer(file)
    eos = tokenizer.decode([min(tokenizer.end_ids)])
    template, peer = ChatTemplate(SOURCE, tokenizer=tokenizer, eos_token=eos), peer_of(file, eos)

    def ours(messages):
        return template.apply(messages).tokenize_prompt()

    def theirs(messages):
        return peer.apply_chat_template(messages, chat_template=SOURCE, eos_token=eos)["input_ids"]

    cells = []
    for first, *others in workloads:
        ours(first), theirs(first)
        seconds = cost(ours, others)
        cells.append(f"{seconds * 1e3:.2f} ms, {cost(theirs, others) / seconds:.1f}x")
    print(f"| {name} | `{file.name}` | {tokenizer.size:,} | {' | '.join(cells)} | {load} |", flush=True)


def main():
    os.environ |= {"TOKENIZERS_PARALLELISM": "false", "TRANSFORMERS_VERBOSITY": "error"}
    with tempfile.TemporaryDirectory() as scratch:
        files = {}
        for archive in sorted(Path(os.environ["CHATCODEC_TOKENIZERS"]).glob("*.tar.xz")):
            home = Path(scratch, archive.name.removesuffix(".tar.xz"))
            with tarfile.open(archive) as opened:
                opened.extractall(home)
            files[home.name] = find_vocabulary(next(home.glob("*.gguf"), home))
        largest = max((file for file in files.values() if file.name == "tokenizer.json"), key=os.path.getsize)
        prose = "\n".join(dict.fromkeys("\n".join(pydoc_data.topics.topics.values()).split("\n")))
        code = "".join(file.read_text(encoding="utf-8") for file in sorted(Path(asyncio.__file__).parent.glob("*.py")))
        workloads = [requests(text) for text in (prose, code, chinese(load_tokenizer(largest)))]
        print("| Vocabulary | Form | Tokens | Prose | Code | Chinese | Load time | Memory |\n" + "|---" * 8 + "|")
        for name in sys.argv[1:] or files:
            measure(name, files[name], workloads)


if __name__ == "__main__":
    main()
