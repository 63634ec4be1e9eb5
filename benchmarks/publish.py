"""Put the benchmarks' tables into the docs.

python benchmarks/publish.py NAME...  # Keep the last run of these tables, and update the docs.
python benchmarks/publish.py          # Update the docs from the tables that are kept.

Tables are kept in `summaries/`, each with the command, date and machine of its run. A page shows
one between the lines `<!-- table NAME -->` and `<!-- end -->`.
"""

import json
import re
import shutil
import sys

from harness import HERE, TABLES, markdown

SUMMARIES = HERE / "summaries"
PAGES = sorted((HERE.parent / "docs").rglob("*.md"))
BLOCK = re.compile(r"<!-- table (\S+) -->\n.*?<!-- end -->", re.DOTALL)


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


if __name__ == "__main__":
    SUMMARIES.mkdir(exist_ok=True)
    for name in sys.argv[1:]:
        shutil.copy(TABLES / f"{name}.json", SUMMARIES)
    for page in PAGES:
        page.write_text(filled(page.read_text()))
