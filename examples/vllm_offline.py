"""Two turns of a tool loop on offline vLLM, for a batch of questions. It takes vLLM's own options.

python examples/vllm_offline.py --model ibm-granite/granite-4.0-350m
"""

import json

from vllm import LLM, EngineArgs
from vllm.utils.argparse_utils import FlexibleArgumentParser

from chatcodec import ChatTemplate
from chatcodec.integrations.vllm import to_vllm

CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Lima"]}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "get_weather", "description": "The weather.", "parameters": CITY}}]


def generate(llm, turns):
    """Each turn's sampled ids."""
    prompts, sampling = zip(*(to_vllm(params, temperature=0, max_tokens=60) for params in turns), strict=True)
    return [result.outputs[0].token_ids for result in llm.generate(list(prompts), list(sampling), use_tqdm=False)]


def main():
    options = EngineArgs.from_cli_args(EngineArgs.add_cli_args(FlexibleArgumentParser()).parse_args())
    llm, template = LLM.from_engine_args(options), ChatTemplate.load(options.model)
    turns = [
        template.apply(
            messages=[{"role": "user", "content": f"What is the weather in {city}?"}],
            tools=TOOLS,
            tool_choice="required",
            parallel_tool_calls=False,
        )
        for city in ("Oslo", "Lima")
    ]
    following = []
    for params, ids in zip(turns, generate(llm, turns), strict=True):
        print(json.dumps(message := params.parse(ids)))
        result = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "17 degrees"}
        following.append(params.extend(ids, [result]))  # The next prompt keeps the very ids that were sampled.
    for params, ids in zip(following, generate(llm, following), strict=True):
        print(json.dumps(params.parse(ids)))


if __name__ == "__main__":  # vLLM starts its engine in a process that imports this file.
    main()
