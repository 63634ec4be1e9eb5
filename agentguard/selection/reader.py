"""Reading a sample as an action."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from agentguard.messages import Action, Extractor, Toolbox, ToolCall
from agentguard.messages.extractors import trimmed
from agentguard.messages.markup import Markup, find_calls, has_words, locate_calls, thought_end
from agentguard.models import Sample
from agentguard.selection.meaning import SameMeaning
from agentguard.selection.proposals import Layout, Proposal

CUT_OFF = "it was cut off by the limit on tokens or time"


@dataclass
class Reader:
    tools: Toolbox
    extractor: Extractor | None = None
    prose: Mapping[str, Collection[str]] = field(default_factory=dict)
    stop: Sequence[str] = ()
    same_meaning: SameMeaning | None = None
    _meanings: dict[Hashable, str] = field(default_factory=dict, init=False)
    _meaning_of: dict[Hashable, Hashable] = field(default_factory=dict, init=False)
    _seen: dict[int, Proposal] = field(default_factory=dict, init=False)

    def read(self, sample: Sample) -> Proposal:
        # Back ends hand over one object for all the samples that took the same path.
        if id(sample) not in self._seen:
            proposal = self._seen[id(sample)] = self._read(sample)
            proposal.key = proposal.key, proposal.problem is None
            proposal.after_thought |= sample.hidden_thoughts
            if not sample.tokens:
                proposal.layout = None
        return self._seen[id(sample)]

    def merge_replies(self, proposals: Iterable[Proposal]) -> None:
        """Give each reply the key of the first that says the same. This can be slow."""
        assert self.same_meaning
        for reply in proposals:
            if not reply.is_reply or reply.problem:
                continue
            key, text = reply.key, reply.action.text
            if key not in self._meaning_of:
                alike = (k for k, said in self._meanings.items() if self.same_meaning(said, text))
                self._meaning_of[key] = next(alike, key)
                self._meanings.setdefault(self._meaning_of[key], text)
            reply.key, reply.by_meaning = self._meaning_of[key], True

    def is_complete(self, text: str) -> bool:
        """Whether more text could no longer change the action."""
        if any(stop in text for stop in self.stop):
            return True
        if self.extractor is None or self.tools:
            return False
        found = self.extractor.find(text[thought_end(text) :])
        return found is not None and found.end is not None

    def _read(self, sample: Sample) -> Proposal:
        text, given = sample.text, sample.action
        for stop in self.stop:
            text = text.partition(stop)[0]
        begin = thought_end(text)
        if given is None:
            markup = find_calls(text, begin, self.tools) if self.tools else None
            if markup and markup.calls:
                calls = [written.call for written in markup.calls]
                action = Action(text=text[begin : markup.start].strip(), tool_calls=calls)
                return self._calls(sample, action, markup)
            return self._words(sample, text, begin)
        if given.tool_calls:
            # Words beside a call may mention it, and their probabilities say nothing about it.
            if (at := text.find(given.text.strip(), begin)) >= 0:
                begin = at + len(given.text.strip())
            return self._calls(sample, given, self._align(text, begin, given.tool_calls))
        words = given.text[thought_end(given.text) :].strip()
        start = text.rfind(words)
        if start >= 0:
            return self._words(sample, text[: start + len(words)], start)
        proposal = self._words(sample, words, 0)
        proposal.layout = None
        return proposal

    def _align(self, text: str, begin: int, calls: list[ToolCall]) -> Markup | None:
        markup = find_calls(text, begin, self.tools)
        ours = [self.tools.meaning(written.call) for written in markup.calls] if markup else []
        if ours == [self.tools.meaning(call) for call in calls]:
            return markup
        return locate_calls(text, begin, calls)

    def _calls(self, sample: Sample, action: Action, markup: Markup | None) -> Proposal:
        calls = action.tool_calls
        meanings = Counter(self.tools.meaning(c, self.prose.get(c.name, ())) for c in calls)
        problems = filter(None, map(self.tools.problem, calls))
        # Even whole calls are unsafe in a cut-off turn: the rest of the plan is missing.
        problem = next(problems, None) if sample.finished else CUT_OFF
        proposal = Proposal(sample, action, frozenset(meanings.items()), problem)
        if markup:
            places = [
                (span, name in self.prose.get(written.call.name, ()))
                for written in markup.calls
                for name, span in written.arguments.items()
            ]
            prose = [span for span, is_prose in places if is_prose]
            arguments = [written.arguments for written in markup.calls]
            spans = [written.span for written in markup.calls]
            proposal.layout = Layout(markup.start, spans, arguments, prose)
            # What follows free prose is conditioned on it, just as after a thought.
            proposal.after_thought = has_words(sample.text[: markup.start]) or any(
                span > prose[0] for span, is_prose in places if prose and not is_prose
            )
        return proposal

    def _words(self, sample: Sample, text: str, begin: int) -> Proposal:
        found = self.extractor.find(text[begin:]) if self.extractor else None
        key: Hashable
        if found and found.span[0] < found.span[1]:
            span = begin + found.span[0], begin + found.span[1]
            end = None if found.end is None else begin + found.end
            action = Action(text=text[slice(*span)], source=text[begin:end].strip())
            layout = Layout(begin + found.marker, [span], end=end)
            key, is_reply = ("extracted", action.text), False
            problem = None if sample.finished or end else CUT_OFF
        else:
            span = trimmed(text, (begin, len(text)))
            action, layout = Action(text=text[slice(*span)]), Layout(span[0], [span])
            key, is_reply = " ".join(action.text.split()), bool(self.tools) or not self.extractor
            if not sample.finished:
                problem = CUT_OFF
            elif not action.text:
                problem = "the reply is empty"
            else:
                problem = None if is_reply else "the reply holds no action for the extractor"
        thought = has_words(text[: layout.start])
        return Proposal(sample, action, key, problem, is_reply, thought, layout)
