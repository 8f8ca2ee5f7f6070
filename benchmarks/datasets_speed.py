"""Rows per second and peak memory of `chatcodec dataset`, beside `datasets.map` with transformers on the same cores.

    python benchmarks/datasets_speed.py [--rows 10000 100000] [--model MODEL] [--workers N]

Each contender runs in a new process. "Work" leaves out imports and the loading of the tokenizer, and for
`datasets.map` the conversion of the file to Arrow too. "Whole" is the life of the process. Memory is the peak of the
summed proportional set sizes of a process and its workers. Each makes ids, masks and labels, but for one that
makes ids alone. All must make the same number of tokens.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import psutil

import datasets_peer

WORDS = re.findall(r"\S+", " ".join(topics.values()))


def text(rng, least, most):
    """Phrases of Python's manual in a random order, so that no text repeats."""
    words, wanted = [], rng.randint(least, most)
    while len(words) < wanted:
        start = rng.randrange(len(WORDS))
        words += WORDS[start : start + rng.randint(3, 12)]
    return " ".join(words)


def write_rows(path, count):
    rng = random.Random(count)
    with path.open("w", encoding="utf-8") as file:
        for _ in range(count):
            messages = [{"role": "system", "content": text(rng, 8, 30)}] if rng.random() < 0.3 else []
            for _ in range(rng.randint(1, 4)):
                messages.append({"role": "user", "content": text(rng, 10, 80)})
                messages.append({"role": "assistant", "content": text(rng, 40, 300)})
            print(json.dumps({"messages": messages}), file=file)


def loaded(model):
    """chatcodec builds its tokenizer, and imports pyarrow, on first use."""
    from chatcodec import ChatTemplate
    from chatcodec.training import BatchEncoder

    encoder = BatchEncoder(ChatTemplate.load(model))
    encoder({"prompt": ["Hello."], "completion": ["Hello."]})
    return encoder


def command(model, source, workers):
    from chatcodec.training.files import encode_files

    encoder = loaded(model)
    start = time.perf_counter()
    tally = encode_files(encoder, [source], source.with_suffix(".parquet"), workers, lambda progress: None)
    return time.perf_counter() - start, tally.tokens


def mapped(function, source, workers, format=None):
    import datasets
    import pyarrow.compute

    datasets.disable_progress_bars()
    with tempfile.TemporaryDirectory(dir=source.parent) as cache:
        rows = datasets.Dataset.from_json(str(source), cache_dir=cache).with_format(format)
        start = time.perf_counter()
        done = rows.map(function, batched=True, num_proc=workers, remove_columns=rows.column_names)
        seconds = time.perf_counter() - start
        return seconds, pyarrow.compute.sum(pyarrow.compute.list_value_length(done.data["input_ids"])).as_py()


def chatcodec_map(model, source, workers):
    return mapped(loaded(model), source, workers, "arrow")


def transformers_ids(model, source, workers):
    from transformers import AutoTokenizer

    return mapped(partial(datasets_peer.ids, AutoTokenizer.from_pretrained(model)), source, workers)


def transformers_samples(model, source, workers):
    """It gives masks only if the template is edited, so this marks up the turn of a ChatML template."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model)
    turn = "message['content'] + '<|im_end|>'"
    marked = f"'' }}}}{{% if message.role == 'assistant' %}}{{% generation %}}{{{{ {turn} }}}}{{% endgeneration %}}"
    tokenizer.chat_template = tokenizer.chat_template.replace(
        turn, f"{marked}{{% else %}}{{{{ {turn} }}}}{{% endif %}}{{{{ ''"
    )
    return mapped(partial(datasets_peer.samples, tokenizer), source, workers)


CONTENDERS = {
    "datasets.map, transformers": transformers_samples,
    "datasets.map, transformers, ids alone": transformers_ids,
    "chatcodec dataset": command,
    "datasets.map, BatchEncoder": chatcodec_map,
}


def measure(name, model, source, workers):
    """Seconds of work, seconds in all, peak bytes and tokens."""
    arguments = [sys.executable, __file__, "--model", model, "--workers", str(workers), "--run", name, str(source)]
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(arguments, stdout=subprocess.PIPE)
    while process.poll() is None:
        with suppress(psutil.Error):
            sizes = [each.memory_full_info() for each in (process, *process.children(recursive=True))]
            peak = max(peak, sum(getattr(size, "pss", size.rss) for size in sizes))
        with suppress(psutil.TimeoutExpired):
            process.wait(0.25)
    whole = time.perf_counter() - start
    if process.returncode:
        sys.exit(f"{name} failed")
    work, tokens = json.loads(process.stdout.read())
    return work, whole, peak, tokens


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--run", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.run:
        print(json.dumps(CONTENDERS[args.run[0]](args.model, Path(args.run[1]), args.workers)))
        return
    print("| Rows | Tokens | Contender | Rows/s, work | Ratio | Rows/s, whole | Ratio | Peak MB |")
    print("|--:|--:|---|--:|--:|--:|--:|--:|")
    for rows in args.rows:
        with tempfile.TemporaryDirectory() as folder:
            source, peer = Path(folder, "rows.jsonl"), None
            write_rows(source, rows)
            for name in CONTENDERS:
                work, whole, peak, tokens = figures = measure(name, args.model, source, args.workers)
                peer = peer or figures
                if tokens != peer[3]:
                    sys.exit(f"{name} made {tokens:,} tokens, and transformers {peer[3]:,}")
                speeds = f"{rows / work:,.0f} | {peer[0] / work:.1f}x | {rows / whole:,.0f} | {peer[1] / whole:.1f}x"
                print(f"| {rows:,} | {tokens:,} | {name} | {speeds} | {peak / 1e6:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
