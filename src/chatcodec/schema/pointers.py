"""A schema's `$ref` to a place in the same schema."""

from typing import Any
from urllib.parse import unquote


def pointed_at(root: Any, reference: Any) -> Any:
    """What a reference such as `#/$defs/Name` points at, or None."""
    if not isinstance(reference, str):
        return None
    address, _, fragment = reference.partition("#")
    node = _named(root, "$id", address) if address else root
    if fragment and not fragment.startswith("/"):
        return _named(node, "$anchor", fragment)
    for step in unquote(fragment).split("/")[1:]:
        if isinstance(node, list):
            node = {str(place): item for place, item in enumerate(node)}
        node = node.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(node, dict) else None
    return node


def _named(root: Any, keyword: str, name: str) -> Any:
    waiting = [root]
    for node in waiting:
        if isinstance(node, dict) and node.get(keyword) == name:
            return node
        waiting += node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    return None
