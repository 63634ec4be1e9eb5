"""Recognising that an agent passed its user to a person."""

import re

_TO_A_PERSON = re.compile(
    r"(transfer|escalat|hand_?o(ff|ver)|connect|route|contact|request|forward)\w*?"
    r"(?:(?<=_)|(?-i:(?=[A-Z])))"  # A whole word, and not the "live" in "delivery".
    r"(human|person|live|operator|representative|supervisor|manager|staff)s?(?-i:(?![a-z]))"
    r"|^escalate$",
    re.I,
)
_SAID_TO_A_PERSON = re.compile(
    r"\b(transferring|connecting|handing|passing"
    r"|(i'll|i will|let me) (now )?(transfer|connect|hand|pass))"
    r" you (over )?(to|with) (a|an|our|one of our) (\w+ )?"
    r"(human|live|person|colleague|specialist|representative|supervisor|agent)",
    re.I,
)


def is_hand_off(tool: str) -> bool:
    """Return whether a tool's name says that it passes the conversation to a person."""
    return bool(_TO_A_PERSON.search(tool))


def announces_hand_off(reply: str) -> bool:
    """Return whether a reply says, in English, that a person is taking over."""
    return bool(_SAID_TO_A_PERSON.search(reply))
