import json

import pytest

from agentguard import InputError, ScriptedModel
from agentguard_envs import benchmark, make
from agentguard_envs.sentences import variants
from testkit.cli import agentguard
from testkit.provider import Say


def thesaurus(words, changes_meaning="nothing"):
    def answer(prompt):
        asked = prompt.messages[-1]["content"]
        return words if "Yes or No" not in asked else "No" if changes_meaning in asked else "Yes"

    return ScriptedModel(answer)


@pytest.fixture
def file(tmp_path):
    def write(*lines):
        path = tmp_path / "sentences.jsonl"
        path.write_text("".join(json.dumps(line) + "\n" for line in lines))
        return path

    return write


def test_only_whole_listed_words_are_replaced():
    found = variants("The film was filmed.", thesaurus("- **film**: movie, picture\ncat: dog"), 9)
    assert sorted(found) == ["The movie was filmed.", "The picture was filmed."]


def test_a_variant_with_another_meaning_is_dropped():
    assert variants("So good.", thesaurus("good: fine, bad", "bad"), 9) == ["So fine."]


@pytest.mark.parametrize(
    ("sentence", "variant"),
    [("A good day.", "An excellent day."), ("Good, thanks.", "Excellent, thanks.")],
)
def test_articles_and_capitals_fit_the_new_word(sentence, variant):
    assert variants(sentence, thesaurus("good: excellent")) == [variant]


def test_a_seed_repeats_its_variants():
    model = thesaurus("good: fine, nice, great\nfilm: movie, picture, show")
    first, again, other = (variants("A good film.", model, 2, seed) for seed in (0, 0, 1))
    assert len(first) == 2
    assert first == again != other


def test_an_answer_without_a_list_gives_no_variants():
    assert variants("A good film.", thesaurus("I cannot help with that.")) == []


def test_the_command_adds_variants_to_each_line(provider, file):
    provider.says = [Say("Yes\ngood: fine")]
    line = {"text": "So good.", "label": "positive"}
    hosted = "--model", "openai:m", "--base-url", provider.url
    printed = agentguard("dyval", "--vary", file(line), *hosted).stdout
    assert json.loads(printed) == line | {"variants": ["So fine."]}


def test_a_model_that_knows_only_the_originals_fails_the_variants(file):
    data = file(
        {"text": "So good.", "label": "positive", "variants": ["So fine.", "So nice."]},
        {"text": "So bad.", "label": "negative"},
    )
    model = ScriptedModel(lambda p: "Positive." if "good" in str(p.messages) else "negative")
    report = benchmark(make("sentences", data=data), model, ["greedy"], split="all")
    assert report.results["greedy"].by_group == {"original": 1, "variant": 0}
    assert str(report).split("\n\n")[2].split()[-4:] == ["original", "100.0", "variant", "0.0"]


def test_a_sentence_and_its_variants_share_a_split(file):
    env = make("sentences", data=file(*[{"text": "a", "label": "b", "variants": ["c"]}] * 8))
    dev, test = ({task.split(":")[0] for task in env.tasks(split)} for split in ("dev", "test"))
    assert (len(dev), len(test), dev & test) == (2, 6, set())


def test_a_line_without_a_label_is_named(file):
    with pytest.raises(InputError, match="0/label"):
        make("sentences", data=file({"text": "So good."}))
