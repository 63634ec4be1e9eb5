"""Write the settings and command references in docs/reference/ from the code: `make docs`.

The pages are kept in the repository, so that they can be read without building the site.
"""

import inspect
from pathlib import Path

import griffe
import typer

from agentguard import Config
from agentguard.cli import build

ROOT = Path(__file__).parents[1]
MARK = "<!-- scripts/reference.py writes this page. Edit the code, and run `make docs`. -->"

SETTINGS = """# Settings

Give a setting as a keyword to `Guard` or to any integration, or keep it in a TOML file under the
same name and pass `config="agentguard.toml"`. Keywords outrank the file. A path in the file is
relative to the file. [Ideas and terms](../ideas.md) defines the words that are used here.

```toml
store = "agentguard.db"
read_only = ["get_order"]

[per_tool]
delete_account = "always"
```
"""
GROUPS = {
    "gate": "Checking",
    "reviews": "Reviews",
    "sampling": "Sampling",
    "recording": "Recording",
    "resources": "Models, the store and callbacks",
}
COMMANDS = """# Commands

`agentguard COMMAND --help` prints the same text. Every command also takes `--config FILE`, or the
variable `AGENTGUARD_CONFIG`, which names a [settings file](settings.md). Options outrank the file.
A command that fails prints one line; set `AGENTGUARD_DEBUG=1` to see the traceback.
"""


def table(header, rows):
    cells = ([" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *cells])


def settings_page():
    source = griffe.load("agentguard", search_paths=[ROOT]).modules_collection
    parts = [SETTINGS]
    for name, title in GROUPS.items():
        group = Config().groups[name]
        described = source[f"{type(group).__module__}.{type(group).__name__}"]
        rows = [
            [f"`{setting}`", _shown(value), described[setting].docstring.value]
            for setting, value in group
        ]
        parts.append(f"## {title}\n\n{table(['setting', 'default', 'meaning'], rows)}\n")
    return "\n".join(parts)


def _shown(default):
    is_empty = default is None or (hasattr(default, "__len__") and not default)
    return "" if is_empty else f"`{default!r}`".replace("'", '"')


def commands_page():
    commands = dict(_leaves(typer.main.get_command(build()), "agentguard"))
    summaries = [
        [f"[`{name}`](#{name.replace(' ', '-')})", command.help.partition("\n\n")[0]]
        for name, command in commands.items()
    ]
    parts = [COMMANDS, f"{table(['command', 'what it does'], summaries)}\n"]
    for name, command in commands.items():
        shown = [parameter for parameter in command.params if parameter.name != "config"]
        rows = [_option(parameter) for parameter in shown if not parameter.hidden]
        options = table(["argument or option", "meaning"], rows)
        parts.append(f"## {name}\n\n{inspect.cleandoc(command.help)}\n\n{options}\n")
    return "\n".join(parts)


def _leaves(command, name):
    if not hasattr(command, "commands"):
        yield name, command
    for own, child in getattr(command, "commands", {}).items():
        yield from _leaves(child, f"{name} {own}")


def _option(parameter):
    is_argument = parameter.param_type_name == "argument"
    names = [parameter.name.upper()] if is_argument else parameter.opts + parameter.secondary_opts
    notes = [parameter.help or ""]
    if parameter.required:
        notes.append("Required.")
    elif str(parameter.default) not in ("None", "False", ""):
        notes.append(f"Default: `{parameter.default}`.")
    if parameter.envvar:
        notes.append(f"Variable: `{parameter.envvar}`.")
    return [", ".join(f"`{name}`" for name in names), " ".join(notes)]


def pages():
    """Return the text of each generated page, by its path."""
    folder = ROOT / "docs" / "reference"
    made = {"settings.md": settings_page(), "commands.md": commands_page()}
    return {folder / name: f"{text}\n{MARK}\n" for name, text in made.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
