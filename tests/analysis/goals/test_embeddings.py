import pytest

from agentguard.analysis.goals import embeddings
from agentguard.traces import Conversation
from testkit.analyses import agreement, analysed
from testkit.chats import user


@pytest.mark.slow
def test_other_languages_get_their_own_embedder(lite):
    requests = [
        [
            "我想退款",
            "请把钱退给我",
            "Ich möchte mein Geld zurück haben",
            "Верните мне деньги за заказ",
        ],
        [
            "我忘记密码了",
            "请帮我重置密码",
            "Ich habe mein Passwort leider vergessen",
            "Я забыл свой пароль",
        ],
    ]
    logs = [
        Conversation(f"{at}-{text}", [user(text)])
        for at, some in enumerate(requests)
        for text in some
    ]
    analysis = analysed(lite, logs)
    assert (analysis.embedder, agreement(analysis)) == (embeddings.MULTILINGUAL, 1)


@pytest.mark.parametrize(
    ("command", "embedder"),
    [
        ("Calibrate the humidity sensor today. Number 1 Yes", embeddings.ENGLISH),
        ("Restart payment service production cluster", embeddings.ENGLISH),
        ("Quiero calibrar el sensor de humedad por favor", embeddings.MULTILINGUAL),
        ("Comment changer mon mot de passe", embeddings.MULTILINGUAL),
        ("Come posso cambiare la password del mio account", embeddings.MULTILINGUAL),
    ],
)
def test_terse_commands_are_told_from_other_languages(command, embedder):
    assert embeddings.embedder_for([command]) == embedder
