"""Draws speed.svg from the tables in benchmarks.md: `python docs/make_chart.py`."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parent
BARS = {
    "`render`, 17 turns": "Render a chat",
    "`render`, 24 tool steps": "Render an agent's history",
    "`apply`, 24 tool steps": "Adapt it, with spans and a grammar\n(against a bare render)",
    "Request to ids, 24 tool steps": "Request to token ids",
    "Request to ids, the next turn": "The same, on the next turn",
    "`tagged_json`": "Parse a stream",
    "`chatcodec dataset`, 100,000 rows": "Encode a data set",
}

page = (DOCS / "benchmarks.md").read_text(encoding="utf-8")
ratios = [float(re.search(rf"^\| {re.escape(row)} \|.*?([\d.]+)x", page, re.M)[1]) for row in BARS]

plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "chatcodec", "font.family": "sans-serif"})
figure, axes = plt.subplots(figsize=(7.5, 3.4), layout="constrained")
axes.bar_label(axes.barh(list(BARS.values()), ratios, color="#2b6cb0"), fmt="%.1fx", padding=4)
axes.invert_yaxis()
axes.set_title("Times as fast as transformers, in the same run", loc="left")
axes.spines[["top", "right", "bottom"]].set_visible(False)
axes.tick_params(left=False, bottom=False, labelbottom=False)
figure.savefig(DOCS / "speed.svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
