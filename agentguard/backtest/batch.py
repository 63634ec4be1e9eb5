"""The judge's requests as an OpenAI batch file, and its answers from the batch's output file."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from agentguard.errors import InputError, ModelError
from agentguard.messages import Action, Json, text_of
from agentguard.messages.markup import visible_text
from agentguard.risk.checks import failed_check
from agentguard.risk.judge import judge_messages, read_answer
from agentguard.risk.signals import Case, Signal
from agentguard.traces import Masker

# OpenAI's limits on one batch.
MAX_REQUESTS = 50_000
MAX_BYTES = 200_000_000

Answers = Mapping[str, str | None]
"""The judge's reply to each request, by id. None stands for one that failed or was cut off."""


def write_requests(path: str | os.PathLike[str], cases: Mapping[str, Case], model: str) -> None:
    """Write one request for each case, under the case's id and with credentials masked.

    Raises:
        InputError: The requests do not fit in one batch.
    """
    if len(cases) > MAX_REQUESTS:
        raise InputError(f"A batch holds {MAX_REQUESTS:,} requests at most: use fewer traces.")
    masker, lines, size = Masker.of(None), [], 0
    for id, case in cases.items():
        # There is no temperature, because reasoning models reject one.
        body = {"model": model, "messages": judge_messages(_masked(case, masker))}
        request = {"custom_id": id, "method": "POST", "url": "/v1/chat/completions", "body": body}
        lines.append(json.dumps(request) + "\n")
        size += len(lines[-1])
        if size > MAX_BYTES:
            raise InputError(
                f"A batch holds {MAX_BYTES // 10**6} MB at most, which is {len(lines) - 1:,} of "
                f"these {len(cases):,} requests: use fewer traces."
            )
    with Path(path).open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(lines)


def _masked(case: Case, masker: Masker) -> Case:
    action = Action.from_message(masker.message(case.action.to_message()))
    return replace(case, messages=[masker.message(dict(m)) for m in case.messages], action=action)


def read_answers(path: str | os.PathLike[str]) -> dict[str, str | None]:
    """Read a batch's output file.

    Raises:
        InputError: The file cannot be read, or is not the output of a batch.
    """
    answers, place = {}, str(path)
    try:
        with Path(path).open(encoding="utf-8-sig") as lines:
            for number, line in enumerate(lines, 1):
                place = f"{path}:{number}"
                if line.strip():
                    row = json.loads(line)
                    answers[row["custom_id"]] = _reply(row)
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error}).") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise InputError(f"{place} is not a line of a batch's output file.") from None
    return answers


def _reply(row: Json) -> str | None:
    choices = ((row["response"] or {}).get("body") or {}).get("choices")
    if not choices or choices[0].get("finish_reason") != "stop":
        return None
    return text_of(choices[0]["message"])


def judge_signals(answer: str | None, case: Case) -> list[Signal]:
    """Return the signals that a live guard would get from this answer of the judge."""
    try:
        if answer is None:
            raise ModelError("The batch holds no complete answer of the judge.")
        return read_answer(visible_text(answer), case)
    except ModelError as error:
        return failed_check(error, case)
