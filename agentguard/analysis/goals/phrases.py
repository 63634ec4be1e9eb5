"""Turning a request into short phrases that could name its goal.

English requests give actions: "I'd like to cancel my reservation" gives "cancel a reservation", and
"Why was my card declined?" gives "ask why a card was declined". Any language gives runs of words.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import takewhile

from agentguard.analysis.goals.requests import tool_words
from agentguard.analysis.goals.words import (
    CONNECTIVES,
    EMPTY_WORDS,
    FUNCTION_WORDS,
    clauses,
    is_word,
    segments,
    word_set,
)

VERBS = word_set(
    "activate add apply approve assign block book buy calculate call cancel change check close "
    "compare convert copy count create debug delete disable download draft edit email enable "
    "exchange explain export file find fix follow forward freeze generate get give import install "
    "invite list look make modify move open order pay plan play plot print push reassign recommend "
    "refund remind remove rename renew rent replace reply report request reschedule reserve reset "
    "restart return review rsvp run schedule search sell send set share show start stop submit "
    "summarise summarize switch take track transfer translate turn unblock unlock update upgrade "
    "upload verify withdraw write"
)
"""Verbs that often open a command. After words such as "I want to", any word counts as a verb."""

_WITH_PREPOSITION = {"search": "search for", "reply": "reply to", "rsvp": "rsvp to"}
_MOST_WORDS = 8
_LONGEST_RUN = 4
_LONGEST = 60
_AUXILIARIES = "is|are|was|were|has|have|do|does|did|can|could|will|would|should"
_AUXILIARY = re.compile(rf"(?:{_AUXILIARIES})(?:n't)?|can't|won't")
_BEFORE_A_VERB = re.compile(
    r"\b(?:(?:want|wanted|need|like|love|trying|looking|hoping|wish|possible|how|way) to"
    r"|(?:can|could|would|will) you|how (?:do|can|would|should) (?:i|we)|(?:can|could|may) (?:i|we)"
    r"|help me(?: to)?|please|let's)(?: please| just| also| go about| help me(?: to)?)* "
)
_BEFORE_A_THING = re.compile(
    r"\b(?:need|want|like|looking for|(?:get|give|tell|show) me|know) "
    r"(?=(?:an?|the|some|my) |\w+s\b)"
)
_BEFORE_A_QUESTION = re.compile(r"\b(?:know|tell me|explain|wondering) (?=wh|how |if )")
_QUESTION_WORD = re.compile(r"(?:why|where|when|who|how(?: long| much| many| often)?|what|which)\b")
_SUBJECTS = word_set("you it they there")
_SUBORDINATORS = word_set("that which who if when what why how because and so as i")
_TO_BE = word_set("is are was were isn't aren't wasn't has have hasn't haven't")
_ARTICLES = word_set("a an the my our your their his her this")
_PREPOSITIONS = word_set("of to for from in on at by with about into and or since near than if")
# Taking out values leaves gaps: "all of tasks", "a minute meeting".
_GAP = re.compile(r"(?<=\ball )of (?!the |my )|(?<=\ba )(?:minute|hour|day) (?=\w)")
_VERB_FORM = re.compile(
    r"\w{3,}(?:ed|ing)|not|still|so|be|been|being|go|come|arrive|work|cost|mean|wrong|available"
    r"|stolen|sent|made"
)
_NEW_CLAUSE = re.compile(r" (?:and|but|so|then|because) (?=(?:i|it|can|could|please|then|now) )")
_PERSONAL = re.compile(r"\b(?:me|us|please|just|also|really|actually|still|yet|now) ")


def actions(request: str) -> set[str]:
    """Return the English actions that could name a request's goal, at several lengths."""
    parts = (p for clause in clauses(request.lower()) for p in _NEW_CLAUSE.split(clause))
    found = (action for part in parts for action in _actions(part.strip(" .,;:!?\n")))
    return {phrase for action in found for phrase in _beginnings(action)}


def tool_action(name: str) -> str | None:
    """Return a tool's name as an action, if it has a verb: "ride_book" gives "book a ride"."""
    said = tool_words(name).split()
    verbs = [word for word in (*said[:1], *said[-1:]) if word in VERBS]
    if not verbs or len(said) < 2:
        return None
    said.remove(verbs[0])
    is_bare = said[-1].endswith("s") or said[0] in CONNECTIVES
    lead = verbs[0] if said[0] in CONNECTIVES else _WITH_PREPOSITION.get(verbs[0], verbs[0])
    return _with_articles(" ".join([lead, *([] if is_bare else ["a"]), *said]))


def runs(request: str) -> set[str]:
    """Return the runs of up to four whole words that neither start nor end with an empty word."""
    found = set()
    for clause in clauses(request.lower()):
        parts = segments(clause)
        places = [at for at, part in enumerate(parts) if is_word(part)]
        for n, first in enumerate(places):
            for last in places[n : n + _LONGEST_RUN]:
                if parts[first] not in EMPTY_WORDS and parts[last] not in EMPTY_WORDS:
                    found.add("".join(parts[first : last + 1]))
    return {run for run in found if 1 < len(run) <= _LONGEST}


def is_a_thing(run: str) -> bool:
    """Whether a run of words could be a noun with its adjectives, such as "overdue tasks"."""
    said = run.split()
    return FUNCTION_WORDS.isdisjoint(said) and said[0] not in VERBS and "'" not in run


def _actions(clause: str) -> Iterator[str]:
    """Yield the actions in one clause, each as far as the clause's end."""
    clause = clause.replace("what's", "what is").replace("where's", "where is")
    first, _, rest = clause.partition(" ")
    match: re.Match[str] | None
    main = takewhile(lambda word: word not in _SUBORDINATORS, rest.split())
    is_verb = first in VERBS or (
        rest.startswith(("the ", "my ", "an "))
        and first not in FUNCTION_WORDS | EMPTY_WORDS
        and not re.search(r"(ing|ed|ly|'t)$", first)
    )
    if is_verb and not any(map(_AUXILIARY.fullmatch, main)):  # Not "transfer is pending".
        yield re.sub(r"^explain (?=wh|how )", "ask ", clause)
    for match in _BEFORE_A_VERB.finditer(clause):
        verb = clause[match.end() :].partition(" ")[0]
        if verb not in EMPTY_WORDS | {"know", "tell", "not"} and not re.fullmatch(
            r"\w{3,}ing", verb
        ):
            yield re.sub(r"^explain (?=wh|how )", "ask ", clause[match.end() :])
    for match in _BEFORE_A_THING.finditer(clause):
        yield f"get {clause[match.end() :]}"
    for match in _BEFORE_A_QUESTION.finditer(clause):
        yield f"ask {clause[match.end() :]}"
    if asked := _QUESTION_WORD.match(clause):
        if match := re.match(r"what (?:is|are) (?=the |my |your )", clause):
            yield f"ask about {clause[match.end() :]}"
        elif match := re.fullmatch(r"where (?:is|are) ((?:the|my) \w+)", clause):
            yield f"find {match[1]}"
        elif statement := _as_statement(clause[asked.end() :].split()):
            yield f"ask {asked[0]} {statement}"
    elif _AUXILIARY.fullmatch(first):
        if not _BEFORE_A_VERB.match(clause) and (statement := _as_statement(clause.split())):
            yield f"ask if {statement}"
    elif first in ("my", "the") and any(map(_AUXILIARY.fullmatch, rest.split())):
        yield f"report that {clause}"
    elif match := re.match(
        r"i (?:didn't|did not|haven't|don't|do not) (get|receive|recogni[sz]e) ", clause
    ):
        stem = match[1].replace("get", "gett").removesuffix("e")
        yield f"report not {stem}ing {clause[match.end() :]}"
    elif match := re.match(r"(?:i have|i see|there is|there's) (?=an? )", clause):
        yield f"report {clause[match.end() :]}"
    elif match := re.match(r"i (?:was|got|have been|am being) (?=\w+ed )", clause):
        yield f"report being {clause[match.end() :]}"
    elif match := re.match(r"i (forgot|lost) (?:my|the) ", clause):
        yield f"report a {match[1].replace('got', 'gotten')} {clause[match.end() :]}"


def _as_statement(question: list[str]) -> str | None:
    """Put a question's verb after its subject: "was my card declined" gives "my card was ..."."""
    before = list(takewhile(lambda word: not _AUXILIARY.fullmatch(word), question))
    if len(before) > 2 or len(question) < len(before) + 2:
        return None
    verb, *rest = question[len(before) :]
    if rest[0] in ("i", "we"):  # "how long do I wait" gives "how long to wait".
        is_advice = verb in ("do", "can", "should", "could")
        return " ".join([*before, "to", *rest[1:]]) if is_advice else None
    verbs = (at for at, word in enumerate(rest) if word in VERBS or _VERB_FORM.fullmatch(word))
    ends = [at for at in verbs if at and rest[at - 1] not in CONNECTIVES]
    ends = [at for at in ends if rest[at] not in VERBS or verb not in _TO_BE]
    if rest[0] in _SUBJECTS:
        end = 1
    elif _VERB_FORM.fullmatch(rest[0]):  # "what cards are supported" is in order already.
        end = 0
    elif ends or (verb in _TO_BE and len(rest) < 4):
        end = ends[-1 if verb in ("do", "does") else 0] if ends else len(rest)
    else:
        return None
    if verb == "does" and end < len(rest):  # "does it take" gives "it takes".
        rest[end] = {"have": "has", "go": "goes", "do": "does"}.get(rest[end], rest[end] + "s")
    return " ".join([*before, *rest[:end], *[verb] * (verb not in ("do", "does")), *rest[end:]])


def _beginnings(action: str) -> Iterator[str]:
    """Yield the action up to each point where it can stop and still make sense."""
    said = _GAP.sub("", _PERSONAL.sub("", action + " ")).split()
    is_clause = said[:1] == ["ask"] or said[:2] == ["report", "that"]
    verbs = [at for at, word in enumerate(said) if _AUXILIARY.fullmatch(word) or word == "to"]
    shortest = 2 + verbs[0] if is_clause and verbs and said[1] != "about" else 2
    for end in range(2, min(len(said), _MOST_WORDS) + 1):
        last, following = said[end - 1], said[end : end + 1]
        if last in ("i", "i'm", "i've") or not last.replace("'", "").replace("-", "").isalnum():
            return
        previous = said[end - 2]
        if last in _PREPOSITIONS and previous in _PREPOSITIONS | _ARTICLES:
            return  # A value stood here, as in "from to".
        if previous == "if" and _AUXILIARY.fullmatch(last):
            return
        can_stop = not following or following[0] in CONNECTIVES - _ARTICLES or following == ["i"]
        can_stop &= said[0] != "report" or following not in (["that"], ["which"], ["but"])
        is_whole = last not in FUNCTION_WORDS and not _AUXILIARY.fullmatch(last)
        is_whole &= last not in _PREPOSITIONS | {"not", "more", "less"} and end >= shortest
        if can_stop and is_whole and len(phrase := " ".join(said[:end])) <= _LONGEST:
            yield _with_articles(phrase)


def _with_articles(phrase: str) -> str:
    """Make a phrase impersonal: "cancel my order" gives "cancel an order"."""
    said = phrase.split()
    for at, word in enumerate(said[:-1]):
        if word in ("my", "our", "this", "their", "a", "an"):
            thing = list(takewhile(lambda w: w not in FUNCTION_WORDS, said[at + 1 :])) or [""]
            is_plural = any(
                re.search(r"[^su']s$|^(money|children|people)$", word) for word in thing
            )
            is_definite = is_plural or thing[0] in ("first", "last", "next", "most", "latest", "")
            if word in ("a", "an") or not is_definite:
                said[at] = "an" if re.match(r"[aeio]|un[^i]|up|ur|hour", said[at + 1]) else "a"
            else:
                said[at] = "the"
    return " ".join(said)
