"""Teaches a small model to call a tool, with TRL. The model's template has neither tools nor a loss mask of its own.

pip install . trl
python examples/fine_tune.py OUTPUT_FOLDER
"""

import argparse
import json

from datasets import Dataset
from transformers import AutoTokenizer
from trl import SFTConfig, SFTTrainer

import chatcodec

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("output")
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--steps", type=int, default=20)
options = parser.parse_args()

parameters = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
tools = [{"type": "function", "function": {"name": "get_weather", "parameters": parameters}}]


def row(city, weather):
    """As OpenAI's clients log a tool loop."""
    function = {"name": "get_weather", "arguments": json.dumps({"city": city})}
    messages = [
        {"role": "user", "content": f"What is the weather in {city}?"},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": "1", "content": weather},
        {"role": "assistant", "content": f"It is {weather} in {city}."},
    ]
    return {"messages": messages, "tools": json.dumps(tools)}


tokenizer = chatcodec.wrap(AutoTokenizer.from_pretrained(options.model))
rows = [row("Oslo", "snowing"), row("Lima", "foggy"), row("Cairo", "hot"), row("Hanoi", "raining")]
config = SFTConfig(
    options.output,
    assistant_only_loss=True,
    max_steps=options.steps,
    learning_rate=1e-4,
    per_device_train_batch_size=1,
    bf16=False,  # So that it runs on a CPU too.
)
trainer = SFTTrainer(options.model, config, train_dataset=Dataset.from_list(rows), processing_class=tokenizer)
trainer.train()
trainer.save_model()

labels = trainer.data_collator([trainer.train_dataset[0]])["labels"][0]
print("Trained on:", tokenizer.decode(labels[labels != -100]))
