"""`agentguard reviewers add`, `list` and `revoke`."""

import json
import sys
from typing import Annotated

import typer
from typer import Argument

from agentguard._internal.terminal import aligned
from agentguard.cli import options

app = typer.Typer(help="Give reviewers their own tokens for the dashboard's inbox.")

Name = Annotated[str, Argument(help="The name that the reviewer's verdicts and labels carry.")]


@app.command()
def add(name: Name, store: options.Store = None, config: options.Config = None) -> None:
    """Make a reviewer's token, and print it."""
    from agentguard.reviews.reviewers import add_reviewer

    print(add_reviewer(options.existing_store(store), name))
    print("Give this token to the reviewer now. It cannot be shown again.", file=sys.stderr)


@app.command("list")
def list_(
    store: options.Store = None, config: options.Config = None, as_json: options.Json = False
) -> None:
    """List the reviewers who have a token."""
    from agentguard.store.reviewers import creation_times
    from agentguard.traces.conversation import iso

    times = creation_times(options.existing_store(store).database)
    if as_json:
        print(json.dumps([{"name": name, "created": time} for name, time in times.items()]))
    elif times:
        rows = [[name, iso(int(time))] for name, time in times.items()]
        print(aligned([["reviewer", "token made"], *rows]))
    else:
        print("No reviewer has a token. Make one with: agentguard reviewers add NAME")


@app.command()
def revoke(name: Name, store: options.Store = None, config: options.Config = None) -> None:
    """End a reviewer's token at once, also in browsers that are signed in with it."""
    from agentguard.reviews.reviewers import revoke_reviewer

    revoke_reviewer(options.existing_store(store), name)
    print("The token is revoked, and every sign-in that was made with it has ended.")
