"""What vLLM needs of the plugin before it calls it. test_every_engine.py runs it inside the real vLLM."""

import tomllib
from pathlib import Path
from pkgutil import resolve_name


def test_the_entry_point_loads_without_vllm_and_has_its_own_name():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    ((name, target),) = project["entry-points"]["vllm.endpoint_plugins"].items()
    assert resolve_name(target)().name == name == "chatcodec"
