"""Put the benchmarks' tables into the docs.

python benchmarks/publish.py NAME...  # Keep the last run of these tables, and update the docs.
python benchmarks/publish.py          # Update the docs from the tables that are kept.

Tables are kept in `summaries/`, each with the command, date and machine of its run. A page shows
one between the lines `<!-- table NAME -->` and `<!-- end -->`. A table that `CHARTS` lists is also
drawn, as docs/results/NAME.png.
"""

import json
import re
import shutil
import sys

from harness import HERE, TABLES, markdown

SUMMARIES = HERE / "summaries"
PAGES = sorted((HERE.parent / "docs").rglob("*.md"))
BLOCK = re.compile(r"<!-- table (\S+) -->\n.*?<!-- end -->", re.DOTALL)
CHARTS = {"policies-gains": "difference in success, in percentage points, with its 95% interval"}
"""The tables that are drawn, each with the label of its axis."""
_WITH_INTERVAL = re.compile(r"(\S+) \((\S+) to (\S+)\)")


def summary(name):
    return json.loads((SUMMARIES / f"{name}.json").read_text())


def filled(text):
    """Return a page's text with each table as its summary has it."""

    def block(match):
        kept = summary(match[1])
        return (
            f"<!-- table {match[1]} -->\n\n{markdown(kept['header'], kept['rows'])}\n<!-- end -->"
        )

    return BLOCK.sub(block, text)


def chart(name):
    """Return a figure of a table. Each column of "value (low to high)" is one series of dots."""
    from matplotlib.figure import Figure

    kept = summary(name)
    columns = zip(kept["header"], zip(*kept["rows"], strict=True), strict=True)
    series = {title: cells for title, cells in columns if all(map(_WITH_INTERVAL.fullmatch, cells))}
    first = kept["header"].index(next(iter(series)))
    figure = Figure(figsize=(8, 1.2 + 0.45 * len(kept["rows"])), layout="constrained")
    axes = figure.subplots()
    for number, (title, cells) in enumerate(series.items()):
        figures = [list(map(float, _WITH_INTERVAL.fullmatch(cell).groups())) for cell in cells]
        values, lows, highs = zip(*figures, strict=True)
        places = [row + 0.25 * (number - (len(series) - 1) / 2) for row in range(len(cells))]
        axes.hlines(places, lows, highs, color=f"C{number}")
        axes.plot(values, places, "os^v"[number], color=f"C{number}", label=title)
    labels = [
        ", ".join(f"n={cell}" if cell.isdigit() else cell for cell in row[:first])
        for row in kept["rows"]
    ]
    axes.axvline(0, color="gray", linewidth=0.8)
    axes.set(yticks=range(len(labels)), yticklabels=labels, xlabel=CHARTS[name])
    axes.invert_yaxis()
    figure.legend(loc="outside upper right", ncols=len(series), frameon=False)
    return figure


if __name__ == "__main__":
    SUMMARIES.mkdir(exist_ok=True)
    for name in sys.argv[1:]:
        shutil.copy(TABLES / f"{name}.json", SUMMARIES)
        if name in CHARTS:
            chart(name).savefig(HERE.parent / "docs" / "results" / f"{name}.png", dpi=130)
    for page in PAGES:
        page.write_text(filled(page.read_text()))
