"""A whole tool loop through llama-cpp-python's own `create_chat_completion`. The model chooses to make the call.

python examples/make_gguf.py granite.gguf --model granite
python examples/llama_chat_handler.py granite.gguf
"""

import json
import sys

import llama_cpp

from chatcodec.integrations.llama_cpp import ChatHandler

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "get_weather", "description": "The weather.", "parameters": CITY}}]


def get_weather(city):
    return f"It is 17 degrees and sunny in {city}."


def converse(llama, question):
    """All the messages, from the question to the answer."""
    messages = [{"role": "user", "content": question}]
    for _ in range(4):
        reply = llama.create_chat_completion(messages, tools=TOOLS, temperature=0, max_tokens=200)
        messages.append(message := reply["choices"][0]["message"])
        if not message.get("tool_calls"):
            break
        for call in message["tool_calls"]:
            result = get_weather(**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return messages


if __name__ == "__main__":
    llama = llama_cpp.Llama(sys.argv[1], n_ctx=2048, chat_handler=ChatHandler(), verbose=False)
    for message in converse(llama, "What is the weather in Oslo?"):
        calls = [
            f"{call['function']['name']}({call['function']['arguments']})" for call in message.get("tool_calls", ())
        ]
        print(f"{message['role']}:", *filter(None, [message["content"], *calls]))
