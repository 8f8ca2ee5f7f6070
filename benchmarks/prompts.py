"""Compiling, rendering, `apply`, token ids and loss masks, beside transformers and minijinja."""

import json
import re
from contextlib import suppress
from datetime import datetime
from statistics import geometric_mean, median

import minijinja
from transformers.utils.chat_template_utils import _cached_compile_jinja_template

from chatcodec import ChatTemplate, load_tokenizer
from timing import cost, duration, row
from workloads import REQUESTS, agent, chat, corpus, families, short, step, templates, transformers_tokenizer


def their_render(source, tokens, **options):
    peer = transformers_tokenizer()
    options = {"chat_template": source, "add_generation_prompt": True, "tokenize": False, **tokens, **options}
    return lambda request: peer.apply_chat_template(request["messages"], request.get("tools"), **options)


def minijinja_render(source, tokens):
    """With its own `tojson`, in Rust, and none of the message handling that transformers and we do."""
    environment = minijinja.Environment(trim_blocks=True, lstrip_blocks=True, pycompat=True)
    environment.add_global("strftime_now", lambda format: datetime.now().strftime(format))
    environment.add_template("chat", re.sub(r"\{%-?\s*(end)?generation\s*-?%\}", "", source))
    return lambda request: environment.render_template(
        "chat", **{"tools": None, **request}, add_generation_prompt=True, **tokens
    )


def our_render(template):
    return lambda request: template.render(**request, add_generation_prompt=True)


def our_apply(template):
    def apply(request):
        params = template.apply(request)
        return params.prompt, params.prompt_parts, params.grammar

    return apply


def across_templates(what, ours, with_minijinja):
    loaded = [
        (name, source, tokens, has_tools, ChatTemplate(source, **tokens))
        for name, source, tokens, has_tools in templates()
    ]
    for workload, (make, count) in REQUESTS.items():
        times, ratios, others = [], {}, []
        for name, source, tokens, has_tools, template in loaded:
            theirs, action, first = their_render(source, tokens), ours(template), make()
            try:
                theirs(first)
            except Exception:
                continue
            if "tools" in first and not has_tools:
                continue
            action(first)
            inputs = [make() for _ in range(count)]
            times.append(cost(action, inputs))
            ratios[name] = cost(theirs, inputs) / times[-1]
            if with_minijinja:
                with suppress(minijinja.TemplateError):
                    other = minijinja_render(source, tokens)
                    other(first)
                    others.append(cost(other, inputs) / times[-1])
        time, worst = geometric_mean(times), min(ratios, key=ratios.get)
        peers = {"transformers": geometric_mean(ratios.values()) * time} | (
            {"minijinja": geometric_mean(others) * time} if others else {}
        )
        row(f"{what}, {workload}", time, f"least {ratios[worst]:.1f}x transformers ({worst})", **peers)


def render():
    across_templates("`render`", our_render, with_minijinja=True)


def apply():
    across_templates("`apply`", our_apply, with_minijinja=False)


def first_use():
    compiles, theirs, learns, applies = [], [], [], []
    for _, source, tokens, _ in templates():

        def compiled(text, tokens=tokens):
            template = ChatTemplate(text, **tokens)
            with suppress(Exception):
                template.render(short()["messages"])
            return template

        variants = [f"{source}{{# {n} #}}" for n in range(3)]
        compiles.append(cost(compiled, variants))
        theirs.append(cost(_cached_compile_jinja_template, variants))
        learns.append(cost(lambda template: template.format, [compiled(source)]))
        applies.append(cost(lambda template: template.apply(agent(1)), [ChatTemplate(source, **tokens)]))
    least = min(their / our for our, their in zip(compiles, theirs, strict=True))
    row("Compile a template", geometric_mean(compiles), f"least {least:.1f}x", transformers=geometric_mean(theirs))
    row("Learn its dialect and Format (median)", median(learns), f"most {duration(max(learns))}")
    row("First `apply`, with tools (median)", median(applies), f"most {duration(max(applies))}")


def tokens():
    source, tokenizer = families.source("tagged_json"), load_tokenizer(corpus.SMALL_MODEL)
    template, theirs = ChatTemplate(source), their_render(source, {}, tokenize=True)

    def ours(request):
        return template.apply(request).tokenize_prompt(tokenizer)

    history = agent()
    ours(history), theirs(history)
    for workload, (make, count) in REQUESTS.items():
        inputs = [make() for _ in range(count)]
        row(f"Request to ids, {workload}", cost(ours, inputs), transformers=cost(theirs, inputs))
    turns = []
    for number in range(24, 35):
        history["messages"] += step(number)
        turns.append(json.loads(json.dumps(history)))
    row("Request to ids, the next turn", cost(ours, turns), transformers=cost(theirs, turns))


def masks():
    """transformers needs a template that is marked up for it."""
    turn = "{{ m.content }}<|im_end|>"
    source = (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.role == 'assistant' %}{% generation %}"
        f"{turn}{{% endgeneration %}}{{% else %}}{turn}{{% endif %}}{{{{ '\\n' }}}}{{% endfor %}}"
        "{{ '<|im_start|>assistant\\n' if add_generation_prompt }}"
    )
    template = ChatTemplate.load(corpus.SMALL_MODEL, template=source)
    theirs = their_render(source, {}, tokenize=True, add_generation_prompt=False, return_assistant_tokens_mask=True)
    for turns in (4, 16, 160):
        first, *inputs = (chat(turns) for _ in range(10))
        template.encode(**first), theirs(first)
        row(
            f"`encode` with masks, {turns} turns",
            cost(lambda r: template.encode(**r), inputs),
            transformers=cost(theirs, inputs),
        )
