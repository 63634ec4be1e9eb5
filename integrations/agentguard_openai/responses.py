"""The Responses codec under the names that exchange.py uses."""

from agentguard import Usage
from agentguard.messages import Json
from agentguard.models import Prompt
from agentguard.wire import CODECS, TokenCounts, responses

API = CODECS["responses"]
marked_as_changed = responses.marked_as_changed
STREAM_END, output_format, blank_reply = API.STREAM_END, API.output_format, API.blank_reply
with_action, opening, words, rest_of_stream = (
    API.with_action,
    API.opening,
    API.words,
    API.rest_of_stream,
)


def prompt_of(body: Json) -> Prompt:
    asked = API.read_request(body)
    return Prompt.checked(
        asked.messages, asked.tools, tool_choice=asked.tool_choice, stop=asked.stop
    )


def with_usage(reply: Json, usage: Usage) -> Json:
    totals = API.write_usage(TokenCounts(usage.prompt_tokens, usage.completion_tokens))
    return {**reply, "usage": (reply.get("usage") or {}) | totals}
