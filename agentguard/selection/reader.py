"""Reading a sample as an action."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from agentguard.messages import Action, Extractor, Toolbox, ToolCall
from agentguard.messages.extractors import Span, trimmed
from agentguard.messages.markup import (
    Markup,
    find_calls,
    has_words,
    locate_calls,
    resembles_call,
    thought_end,
    words_span,
)
from agentguard.models import Sample
from agentguard.selection.meaning import SameMeaning
from agentguard.selection.proposals import Layout, Proposal

CUT_OFF = "it was cut off by the limit on tokens or time"
ONLY_THOUGHT = "the model wrote a thought, but no answer"
UNREAD_CALL = "it looks like a tool call, but is not in a form that can be read"


@dataclass
class Reader:
    """Turns the samples of one step into proposals, and gives equal actions equal keys.

    Args:
        tools: The step's tools. Without tools, no text is read as a call.
        extractor: Picks the action out of a text, such as the command in a code block.
        prose: For each tool, the arguments that hold free text. Their wording does not count.
        stop: The request's stop strings. Text from the first of them on is ignored.
        same_meaning: Tells whether two replies say the same. `merge_replies` uses it.
    """

    tools: Toolbox
    extractor: Extractor | None = None
    prose: Mapping[str, Collection[str]] = field(default_factory=dict)
    stop: Sequence[str] = ()
    same_meaning: SameMeaning | None = None
    _group_texts: dict[Hashable, str] = field(default_factory=dict, init=False)
    _group_of: dict[Hashable, Hashable] = field(default_factory=dict, init=False)
    _proposals: dict[int, Proposal] = field(default_factory=dict, init=False)

    def read(self, sample: Sample) -> Proposal:
        """Return the action that the sample proposes, with what is wrong with it, if anything."""
        # Back ends return one object for all the samples with the same tokens, so read it once.
        if id(sample) not in self._proposals:
            proposal = self._proposals[id(sample)] = self._read(sample)
            proposal.key = proposal.key, proposal.problem is None
            proposal.after_thought |= sample.hidden_thoughts
            if not sample.tokens:
                proposal.layout = None
        return self._proposals[id(sample)]

    def merge_replies(self, proposals: Iterable[Proposal]) -> None:
        """Give replies that say the same thing the same key. This runs a model, so it is slow."""
        assert self.same_meaning
        for reply in proposals:
            if not reply.is_reply or reply.problem:
                continue
            key, text = reply.key, reply.action.text
            if key not in self._group_of:
                alike = (
                    k for k, said in self._group_texts.items() if self.same_meaning(said, text)
                )
                self._group_of[key] = next(alike, key)
                self._group_texts.setdefault(self._group_of[key], text)
            reply.key, reply.by_meaning = self._group_of[key], True

    def meaning(self, call: ToolCall) -> Hashable:
        """Return a key that is equal for calls that differ only in form, or in declared prose."""
        return self.tools.meaning(call, self.prose.get(call.name, ()))

    def is_complete(self, text: str) -> bool:
        """Return whether a text holds its whole action, so that the model can stop writing."""
        if any(stop in text for stop in self.stop):
            return True
        if self.extractor is None or self.tools:
            return False
        found = self.extractor.find(text[thought_end(text) :])
        return found is not None and found.end is not None

    def _read(self, sample: Sample) -> Proposal:
        text, syntax = sample.text, sample.syntax
        for stop in self.stop:
            text = text.partition(stop)[0]
        begin = thought_end(text, syntax)
        if sample.action is not None:
            return self._read_parsed(sample, sample.action, text, begin)
        markup = find_calls(text, begin, self.tools, syntax) if self.tools else None
        if markup and markup.calls:
            words = text[slice(*words_span(text, begin, markup.start, syntax))].strip()
            action = Action(text=words, tool_calls=[written.call for written in markup.calls])
            return self._calls(sample, action, markup)
        return self._words(sample, text, words_span(text, begin, len(text), syntax))

    def _read_parsed(self, sample: Sample, action: Action, text: str, begin: int) -> Proposal:
        """Take the action as the provider parsed it, and find its place in the text."""
        if action.tool_calls:
            # Skip the words beside the call: they may name the tool, but they are not the call.
            if (at := text.find(action.text.strip(), begin)) >= 0:
                begin = at + len(action.text.strip())
            markup = find_calls(text, begin, self.tools, sample.syntax)
            ours = [self.tools.meaning(written.call) for written in markup.calls] if markup else []
            if ours != [self.tools.meaning(call) for call in action.tool_calls]:
                markup = locate_calls(text, begin, action.tool_calls)
            return self._calls(sample, action, markup)
        words = action.text[thought_end(action.text) :].strip()
        start = text.rfind(words)
        if start >= 0:
            return self._words(sample, text, (start, start + len(words)))
        proposal = self._words(sample, words, (0, len(words)))
        proposal.layout = None
        return proposal

    def _calls(self, sample: Sample, action: Action, markup: Markup | None) -> Proposal:
        calls = list(map(self.tools.repaired, action.tool_calls))
        if calls != action.tool_calls:
            action = action.model_copy(update={"tool_calls": calls})
        meanings = Counter(map(self.meaning, calls))
        problems = filter(None, map(self.tools.problem, calls))
        # A cut-off turn is invalid even if its calls are complete: later calls may be missing.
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
            # An argument that follows free text depends on that text, as it would on a thought.
            proposal.after_thought = has_words(sample.text[: markup.start], sample.syntax) or any(
                span > prose[0] for span, is_prose in places if prose and not is_prose
            )
        return proposal

    def _words(self, sample: Sample, text: str, place: Span) -> Proposal:
        """Read `text[place]`, which holds no call, as an extracted action or as a reply."""
        begin, text = place[0], text[: place[1]]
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
            span = trimmed(text, place)
            action, layout = Action(text=text[slice(*span)]), Layout(span[0], [span])
            key = " ".join(action.text.split())
            is_reply, problem = self._judge_reply(sample, action.text)
        thought = has_words(text[: layout.start], sample.syntax)
        return Proposal(sample, action, key, problem, is_reply, thought, layout)

    def _judge_reply(self, sample: Sample, words: str) -> tuple[bool, str | None]:
        """Return whether the words count as a reply, and what is wrong with them.

        Replies usually pass unguarded. Text that does not count as one is held as invalid.
        """
        is_reply = bool(self.tools) or not self.extractor
        if self.tools and resembles_call(words, self.tools):
            return False, UNREAD_CALL if sample.finished else CUT_OFF
        # A model that stopped while thinking has not answered. A provider's own reply still
        # passes as it is, because its finish reason tells the caller what happened.
        if not words and sample.native is None and thought_end(sample.text, sample.syntax):
            return False, ONLY_THOUGHT if sample.finished else CUT_OFF
        if not sample.finished:
            return is_reply and bool(words or sample.native), CUT_OFF
        if not words:
            return is_reply, "the reply is empty"
        return is_reply, None if is_reply else "the reply holds no action for the extractor"
