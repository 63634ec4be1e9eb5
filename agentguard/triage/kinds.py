"""The kinds of issue, each with the words that describe it and a first thing to try."""

from __future__ import annotations

from typing import NamedTuple


class Kind(NamedTuple):
    """One kind of issue. Its texts may name the issue's `{tool}` and `{detail}`.

    Attributes:
        sign: A few words for the list of a conversation's signs of failure.
        title: What happens, as a sentence without its full stop.
        advice: What to try when no model has suggested a fix.
        severity: A first guess at how often it makes a conversation fail. Outcomes correct it.
    """

    sign: str
    title: str
    advice: str
    severity: float


KINDS = {
    "tool_error": Kind(
        "tool errors",
        "{tool} fails with “{detail}”",
        "Say in the tool's description or in the prompt how to avoid this error, or fix the tool.",
        0.5,
    ),
    "empty_result": Kind(
        "empty results",
        "{tool} finds nothing, and the agent gets no further with it",
        "Check the arguments that the agent sends, and have the tool say what to try next.",
        0.25,
    ),
    "invented_value": Kind(
        "made-up values",
        "The agent uses {detail} that appears nowhere earlier in the conversation",
        "Tell the agent to look the value up or to ask for it, and never to guess.",
        0.5,
    ),
    "loop": Kind(
        "repeated calls",
        "The agent repeats a call to {tool} and gets the same result",
        "Tell the agent what to do when this result is not the one that it expected.",
        0.4,
    ),
    "reply_loop": Kind(
        "repeated replies",
        "The agent sends the same reply three times in a row",
        "Give the agent a way out, such as a hand-off, when its reply does not help.",
        0.3,
    ),
    "false_success": Kind(
        "success claimed with no write",
        "The agent says that something was done, but no write had succeeded",
        "Tell the agent to report a change only after the tool has confirmed it.",
        0.7,
    ),
    "missing_write": Kind(
        "a usual write is missing",
        "The agent never calls {tool}, though it does for most similar requests",
        "Read why the agent stopped, and say in the prompt when this call is expected.",
        0.4,
    ),
    "unusual_write": Kind(
        "an unusual write",
        "The agent calls {tool}, though it does not for most similar requests",
        "Check whether these calls were allowed, and add a rule for the tool if they were not.",
        0.3,
    ),
    "gave_up": Kind(
        "gave up",
        "The agent ends by saying that it cannot do something",
        "Read what the agent lacked. It may need another tool, or clearer instructions.",
        0.35,
    ),
    "hand_off": Kind(
        "handed off",
        "The agent hands the conversation to a person",
        "Check which of these requests the agent should be able to handle by itself.",
        0.25,
    ),
    "never_answered": Kind(
        "unfinished",
        "The user's first message gets no answer at all",
        "Look for errors or time-outs before the agent's first reply, or for lost traces.",
        0.8,
    ),
    "unanswered": Kind(
        "unfinished",
        "The agent stops answering in the middle of the conversation",
        "Look for errors, time-outs or a limit on steps at the time of the last message.",
        0.8,
    ),
    "abandoned": Kind(
        "unfinished",
        "The user leaves before the work is done",
        "Read the agent's last message. It may ask for something that users cannot give.",
        0.5,
    ),
    "broken_rule": Kind(
        "a broken rule",
        "The agent tries to break the rule {detail}",
        "State the rule in the prompt, so that the agent keeps it without being stopped.",
        0.5,
    ),
    "corrected_argument": Kind(
        "corrected by a reviewer",
        "Reviewers keep correcting {detail} in calls to {tool}",
        "Say in the tool's description how to choose this argument, or check it with a rule.",
        0.6,
    ),
    "rejected_call": Kind(
        "rejected by a reviewer",
        "Reviewers keep turning down calls to {tool}",
        "Read the reviewers' reasons, and put them into the prompt or into a rule.",
        0.6,
    ),
    "wrong_action": Kind(
        "a wrong action ran",
        "Audits find wrong calls to {tool} that ran with no review",
        "Add a rule for the mistake, or have a person review this tool's calls.",
        1.0,
    ),
    "failing_tool": Kind(
        "",
        "Conversations often fail when the agent calls {tool}",
        "Compare the calls in the examples with what the user asked for and with your policy.",
        0,
    ),
    "failing_goal": Kind(
        "",
        "Conversations often fail when the goal is “{detail}”",
        "Read the examples for a common mistake, and cover this goal in the prompt.",
        0,
    ),
}
"""Every kind of issue, by its name."""

COMPARISONS = ("failing_tool", "failing_goal")
"""The kinds that say where failures gather, and not why. Only outcomes can show them."""
