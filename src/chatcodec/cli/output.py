"""What commands write. Results go to standard output as UTF-8, and each complaint is one line on standard error."""

import json
import re
import sys
from typing import Any

from chatcodec.display.escaping import visible

_TERMINAL_CODES = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def write_json(value: Any) -> None:
    write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def write_text(text: str) -> None:
    """The exact bytes, except that a terminal is shown control characters and bidi overrides as escapes."""
    if sys.stdout.isatty():
        text = _TERMINAL_CODES.sub(lambda code: f"\\u{ord(code[0]):04x}", text)
    sys.stdout.buffer.write(text.encode(errors="backslashreplace"))
    sys.stdout.buffer.flush()


def complain(message: str) -> None:
    """The message can quote a request or a template, which must not reach the terminal as control characters."""
    print(f"chatcodec: {visible(message)}", file=sys.stderr)
