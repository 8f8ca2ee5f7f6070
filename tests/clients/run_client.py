"""Runs one Python client's own tool loop, as `run_client.py NAME ROOT_URL TASK...`, in the clients' environment.

Each task is run whole and streamed. A line of JSON for each says which tools ran, and the answer or the error.
"""

import asyncio
import json
import sys

NAME, ROOT, *TASKS = sys.argv[1:]
URL, KEY, MODEL = f"{ROOT}/v1", "sesame", "small"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOL = {"type": "function", "function": {"name": "get_weather", "description": "The weather.", "parameters": SCHEMA}}
ran = []


def get_weather(city: str) -> str:
    """The weather.

    Args:
        city: The city's name.
    """
    ran.append(city)
    return "4 degrees"


def chat_loop(task, complete):
    """The loop that the guides to Chat Completions show. It looks at no finish reason."""
    messages = [{"role": "user", "content": task}]
    while (message := complete(messages).choices[0].message).tool_calls:
        messages.append(message)
        for call in message.tool_calls:
            result = get_weather(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return message.content


def openai_chat(task, stream):
    import openai

    api = openai.OpenAI(base_url=URL, api_key=KEY).chat.completions

    def complete(messages):
        if not stream:
            return api.create(model=MODEL, messages=messages, tools=[TOOL])
        with api.stream(model=MODEL, messages=messages, tools=[TOOL]) as chunks:
            return chunks.get_final_completion()

    return chat_loop(task, complete)


def openai_responses(task, stream):
    import openai

    api = openai.OpenAI(base_url=URL, api_key=KEY).responses
    request = {"model": MODEL, "input": task, "tools": [{"type": "function", **TOOL["function"]}]}
    while True:
        if stream:
            with api.stream(**request) as events:
                response = events.get_final_response()
        else:
            response = api.create(**request)
        results = [
            {
                "type": "function_call_output",
                "call_id": call.call_id,
                "output": get_weather(**json.loads(call.arguments)),
            }
            for call in response.output
            if call.type == "function_call"
        ]
        if not results:
            return response.output_text
        request |= {"input": results, "previous_response_id": response.id}


def anthropic_runner(task, stream):
    import anthropic

    runner = anthropic.Anthropic(base_url=ROOT, api_key=KEY).beta.messages.tool_runner(
        model=MODEL,
        max_tokens=1000,
        tools=[anthropic.beta_tool(get_weather)],
        messages=[{"role": "user", "content": task}],
        stream=stream,
    )
    return "".join(block.text for block in runner.until_done().content if block.type == "text")


def agents_sdk(task, stream):
    import agents
    import openai

    async def run():
        agents.set_default_openai_client(openai.AsyncOpenAI(base_url=URL, api_key=KEY), use_for_tracing=False)
        agent = agents.Agent(name="Assistant", model=MODEL, tools=[agents.function_tool(get_weather)])
        if not stream:
            return (await agents.Runner.run(agent, task)).final_output
        result = agents.Runner.run_streamed(agent, task)
        async for _ in result.stream_events():
            pass
        return result.final_output

    return asyncio.run(run())


def pydantic_ai(task, stream):
    from pydantic_ai import Agent

    async def drain(context, events):
        async for _ in events:
            pass

    agent = Agent(f"openai:{MODEL}", tools=[get_weather])  # It takes the URL and the key from the environment.
    return agent.run_sync(task, event_stream_handler=drain if stream else None).output


def langchain(task, stream):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    agent = create_agent(ChatOpenAI(model=MODEL, base_url=URL, api_key=KEY), [get_weather])
    question = {"messages": [{"role": "user", "content": task}]}
    if not stream:
        return agent.invoke(question)["messages"][-1].text
    states = [state for mode, state in agent.stream(question, stream_mode=["messages", "values"]) if mode == "values"]
    return states[-1]["messages"][-1].text


def litellm(task, stream):
    import litellm

    litellm.telemetry, litellm.suppress_debug_info = False, True

    def complete(messages):
        reply = litellm.completion(f"openai/{MODEL}", messages, api_base=URL, api_key=KEY, tools=[TOOL], stream=stream)
        return litellm.stream_chunk_builder(list(reply)) if stream else reply

    return chat_loop(task, complete)


for task in TASKS:
    for stream in (False, True):
        ran.clear()
        try:
            outcome = {"answer": globals()[NAME](task, stream)}
        except Exception as error:
            outcome = {"error": f"{type(error).__name__}: {error}"[:500]}
        print(json.dumps({"task": task, "stream": stream, "ran": ran, **outcome}))
