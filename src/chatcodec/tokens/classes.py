"""What a model's own tokenizer code holds, as data. That code is never run: `tokenizer_class` picks a row here."""

from pathlib import Path

from msgspec import Struct

from chatcodec.base.errors import LoadError
from chatcodec.base.records import Json
from chatcodec.tokens.byte_level import GPT2, GPT4, KIMI, QWEN


class ByteLevelClass(Struct, frozen=True):
    pattern: str
    """What splits a text into words."""
    nfc: bool = False
    special: tuple[str, ...] = ()
    """The special tokens that follow the file's, where the configuration names no others. `{}` stands for the id."""
    file_size: int | None = None
    """How many tokens the file has, where no configuration shows it."""
    free_ids: int = 0
    """How many ids may lie unused between the file's and the added ones. OpenAI's vocabularies leave one."""


_QWEN_SPECIAL = ("<|endoftext|>", "<|im_start|>", "<|im_end|>", *(f"<|extra_{number}|>" for number in range(205)))
_BYTE_LEVEL = {
    "ChatGLM4Tokenizer": ByteLevelClass(GPT4),
    "CodeGenTokenizer": ByteLevelClass(GPT2),
    "GPT2Tokenizer": ByteLevelClass(GPT2),
    "QWenTokenizer": ByteLevelClass(QWEN, nfc=True, special=_QWEN_SPECIAL, file_size=151_643),
    "Qwen2Tokenizer": ByteLevelClass(QWEN, nfc=True),
    "TikTokenTokenizer": ByteLevelClass(KIMI, special=("<|reserved_token_{}|>",) * 256),
}
_SENTENCEPIECE = (
    *("BaichuanTokenizer", "CodeLlamaTokenizer", "GemmaTokenizer", "InternLM2Tokenizer", "InternLMTokenizer"),
    *("LlamaTokenizer", "YiTokenizer", "PreTrainedTokenizer", "SentencePieceBackend", "TokenizersBackend"),
)
"""These give the ids of their SentencePiece file. Others shift them, or change the text first."""

TEKKEN_SPECIAL = (
    *("<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]", "[TOOL_RESULTS]"),
    *("[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]", "[IMG_END]", "[PREFIX]", "[MIDDLE]"),
    *("[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[TOOL_CONTENT]"),
)
"""Those of a `tekken.json` up to version 7, which does not list them."""


def byte_level_class(file: Path, config: Json, pattern: str | None) -> ByteLevelClass:
    known = _BYTE_LEVEL.get(_name(config))
    if pattern is not None:
        return ByteLevelClass(pattern, known.nfc, known.special) if known else ByteLevelClass(pattern, free_ids=1)
    if known is None:
        raise LoadError(
            f"{file} does not say how to split a text into words, and {_describe(config)}. Pass "
            f"load_tokenizer(MODEL, pattern=REGEX), or tokenizer_class= with one of {', '.join(_BYTE_LEVEL)}"
        )
    return known


def check_sentencepiece_class(file: Path, config: Json) -> None:
    """A file that comes with no class is used as it is."""
    if _name(config) not in ("", *_SENTENCEPIECE):
        raise LoadError(
            f"{file} may not give the model's ids, as {_describe(config)}. If that class uses the file as it is, "
            'pass load_tokenizer(MODEL, tokenizer_class="LlamaTokenizer")'
        )


def _name(config: Json) -> str:
    """A model with its own code may name the class only in `auto_map`, as `module.Class`."""
    match config:
        case {"tokenizer_class": str(name)} | {"auto_map": {"AutoTokenizer": [str(name), *_]} | [str(name), *_]}:
            return name.rpartition(".")[2].removesuffix("Fast")
    return ""


def _describe(config: Json) -> str:
    name = _name(config)
    return f"the tokenizer_class {name!r:.60} is unknown" if name else "no tokenizer_class is named"
