"""The main job on a real model's template: a request becomes a prompt, ids and a grammar, and output a message."""

import json
from pathlib import Path

from chatcodec import ChatTemplate

template = ChatTemplate.load("HuggingFaceTB/SmolLM2-135M-Instruct")
request = json.loads((Path(__file__).parent / "request.json").read_bytes())
params = template.apply(request)

print(f"== The prompt\n{params.prompt}")
print("== What was changed to fit this template, which knows no tools", *params.adaptations, sep="\n")

ids = params.tokenize_prompt()
turn_start = template.tokenizer.controls["<|im_start|>"]
print(f"\n== {len(ids)} token ids\n{ids[:12]} ...")
print(
    f"The prompt spells <|im_start|> {params.prompt.count('<|im_start|>')} times.",
    f"It is a token {ids.count(turn_start)} times: the one in the tool's result stays text.",
)

print("\n== The grammar, which applies after", [trigger.value for trigger in params.grammar_triggers])
print(*(line[:100] for line in params.grammar.splitlines()[:6]), "...", sep="\n")

output = (
    'Yes. And Bergen?\n<tool_call>\n{"name": "get_weather", "arguments": {"city": "Bergen"}}\n</tool_call><|im_end|>'
)
print(f"\n== An output that the model could write\n{output}")
print(f"\n== The message in it\n{json.dumps(params.parse(output), indent=2)}")
