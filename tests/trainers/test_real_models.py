"""SmolVLM under TRL's trainers with pictures, and granite in transformers' pipeline."""

import copy
import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from datasets import load_dataset
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor, AutoTokenizer, pipeline

from chatcodec import ChatTemplate, MediaCollator, wrap
from trainers.runs import check_tool_loop, get_weather, train, turns_of_a_tool_loop

pytestmark = pytest.mark.trainers
VISION, TOOL_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct", "ibm-granite/granite-4.0-350m"
RED = Image.new("RGB", (128, 128), "red")
ASK, RIGHT, WRONG = (
    {"role": role, "content": text}
    for role, text in (("user", "What colour?"), ("assistant", "Red."), ("assistant", "Blue."))
)
PLACEHOLDERS = 4


@pytest.fixture(scope="module")
def processor():
    """With pictures of 128 pixels, a CPU can keep up."""
    sizes = {"do_image_splitting": False, "size": {"longest_edge": 128}, "max_image_size": {"longest_edge": 128}}
    return wrap(AutoProcessor.from_pretrained(VISION, image_seq_len=PLACEHOLDERS, **sizes))


@pytest.fixture
def model():
    """Only the connector learns, so a gradient shows that the picture was used."""
    loaded = AutoModelForImageTextToText.from_pretrained(VISION, dtype=torch.float32).requires_grad_(False)
    loaded.model.connector.requires_grad_(True)
    return loaded


def check_sft(model, processor, rows, folder, settings, **arguments):
    before = copy.deepcopy(model.model.connector)
    for batch in train("SFT", model, processor, rows, folder, {"learning_rate": 1e-3, **settings}, **arguments):
        ids, labels = batch["input_ids"][0], batch["labels"][0]
        assert processor.decode(ids[labels != -100]) == " Red.<end_of_utterance>"
        assert ids.tolist().count(processor.image_token_id) == PLACEHOLDERS and len(batch["pixel_values"]) == 2
    assert not all(map(torch.equal, before.parameters(), model.model.connector.parameters(), strict=True))


def test_sft_with_pictures(model, processor, tmp_path):
    rows = [{"messages": [ASK | {"content": "What colour is <image>?"}, RIGHT], "images": [RED]}] * 2
    check_sft(model, processor, rows, tmp_path, {"assistant_only_loss": True})


def test_sft_on_the_rows_of_the_dataset_command(model, processor, tmp_path):
    RED.save(picture := tmp_path / "red.png")
    source, made = tmp_path / "chats.jsonl", tmp_path / "rows.parquet"
    source.write_text(f"{json.dumps({'messages': [ASK, RIGHT], 'images': [str(picture)]})}\n" * 2)
    subprocess.run([sys.executable, "-m", "chatcodec", "dataset", VISION, source, made], check=True)
    rows = load_dataset("parquet", data_files=str(made), split="train", cache_dir=str(tmp_path))
    check_sft(
        model, processor, rows, tmp_path, {"remove_unused_columns": False}, data_collator=MediaCollator(processor)
    )


def test_dpo_with_pictures(model, processor, tmp_path):
    rows = [{"prompt": [ASK], "chosen": [RIGHT], "rejected": [WRONG], "images": [RED]}] * 2
    settings = {"per_device_train_batch_size": 1}
    for batch in train("DPO", model, processor, rows, tmp_path, settings, ref_model=copy.deepcopy(model)):
        learned = [
            processor.decode(ids[mask == 1])
            for ids, mask in zip(batch["input_ids"], batch["completion_mask"], strict=True)
        ]
        assert learned == [" Red.<end_of_utterance>\n", " Blue.<end_of_utterance>\n"]
        assert batch["input_ids"][0].tolist().count(processor.image_token_id) == PLACEHOLDERS


def test_grpo_with_pictures_and_tools(model, processor, tmp_path):
    turns = turns_of_a_tool_loop(ChatTemplate.from_tokenizer(processor), processor.tokenizer, ASK)
    batches, _ = check_tool_loop(model, processor, [{"prompt": [ASK], "images": [RED]}] * 2, tmp_path, turns)
    assert batches[0]["prompt_ids"][0].tolist().count(processor.image_token_id) == PLACEHOLDERS


def test_the_pipeline_gives_a_parsed_call():
    tokenizer = wrap(AutoTokenizer.from_pretrained(TOOL_MODEL))
    generate = pipeline("text-generation", TOOL_MODEL, tokenizer=tokenizer, dtype=torch.float32, device="cpu")
    question = [{"role": "user", "content": "What is the weather in Oslo?"}]
    message = generate(question, tools=[get_weather], max_new_tokens=40, do_sample=False)[0]["generated_text"][-1]
    function = {"name": "get_weather", "arguments": {"city": "Oslo"}}
    assert message == {"role": "assistant", "tool_calls": [{"type": "function", "function": function}]}


def test_the_example(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["fine_tune.py", str(tmp_path), "--steps", "1"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "fine_tune.py"), run_name="__main__")
    assert '"name": "get_weather"' in capsys.readouterr().out.partition("Trained on:")[2]
    assert "generation %}" not in AutoTokenizer.from_pretrained(tmp_path).chat_template
