"""The templates, style and script of the dashboard and of the analysis's HTML report.

They are here, and not in `web/`, because `analysis/` renders its report with them and must work
without the server's packages. `web/dashboard/` says how to add a page.

Every value is escaped. The style and the script are put inside each page, so a page loads nothing.
"""

from __future__ import annotations

import base64
import hashlib
import json
import shlex
import time
from datetime import UTC, datetime
from importlib.resources import files
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader
from markupsafe import Markup

from agentguard.pages.arguments import arguments_of, counterparts, marked
from agentguard.pages.axes import axis_top
from agentguard.pages.edit_form import edit_form
from agentguard.pages.goal_map import map_layout
from agentguard.pages.review_items import label_of, labels_for, reviewers_choice
from agentguard.pages.text import prose, spelled_out
from agentguard.pages.transcript import content_of, turns_of
from agentguard.pages.tree_layout import tree_layout

_STATIC = files(__name__) / "static"
_STYLE = (_STATIC / "style.css").read_text("utf-8")
_SCRIPTS = ("site.js", "edit_form.js", "inbox.js")
_SCRIPT = "\n".join((_STATIC / name).read_text("utf-8") for name in _SCRIPTS)


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


CONTENT_POLICY = (
    f"default-src 'none'; style-src {_hash(_STYLE)}; script-src {_hash(_SCRIPT)}; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'"
)


def link(path: str, **query: object) -> str:
    """Return a path with a query string. On the dashboard, the chosen agent is part of it."""
    given = {name: value for name, value in query.items() if value is not None}
    return f"{path}?{urlencode(given)}" if given else path


def _duration(seconds: float) -> str:
    for size, unit in ((86_400, "d"), (3600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


_environment = Environment(
    loader=PackageLoader(__name__), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_environment.globals.update(
    map_layout=map_layout,
    style=Markup(_STYLE),
    script=Markup(_SCRIPT),
    policy=CONTENT_POLICY,
    now=time.time,
    link=link,
    axis_top=axis_top,
    tree_layout=tree_layout,
    turns_of=turns_of,
    content_of=content_of,
    arguments_of=arguments_of,
    counterparts=counterparts,
    marked=marked,
    edit_form=edit_form,
    label_of=label_of,
    labels_for=labels_for,
    reviewers_choice=reviewers_choice,
)
_environment.filters.update(
    duration=_duration,
    prose=prose,
    shell=shlex.quote,
    clock=lambda seconds: datetime.fromtimestamp(seconds, UTC).strftime("%H:%M:%S"),
    json=lambda value, indent=None: json.dumps(value, ensure_ascii=False, indent=indent),
    percent=lambda share, digits=0: "\u2013" if share is None else f"{share:.{digits}%}",
    number=lambda value, digits=0: "\u2013" if value is None else f"{value:,.{digits}f}",
    moment=lambda seconds: (
        datetime.fromtimestamp(seconds, UTC).strftime("%d %b %Y %H:%M UTC").lstrip("0")
    ),
)


def render(template: str, **data: Any) -> str:
    """Render a file of `templates/`, spelling out any invisible characters in the result."""
    return spelled_out(_environment.get_template(template).render(**data))
