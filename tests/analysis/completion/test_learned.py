import gzip
import json
from itertools import islice

import numpy as np
from sklearn.metrics import f1_score

from agentguard.analysis.completion.features import EndFeatures
from agentguard.analysis.completion.learned import EndingModel, score_by_logs
from agentguard.traces import Conversation
from testkit.chats import calls, result, says, user


def test_users_who_leave_after_the_agents_report_are_not_taken_for_disconnects(shared_data):
    with gzip.open(shared_data / "conversations" / "star.jsonl.gz", "rt") as lines:
        records = list(map(json.loads, islice(lines, 0, None, 4)))
    logs = [Conversation(record["id"], record["messages"]) for record in records]
    features = EndFeatures.of(logs, {log.id: at for at, log in enumerate(logs)})
    folds = np.arange(len(logs)) % 4
    scores = score_by_logs(features, [log.id for log in logs], folds, folds >= 0)
    disconnected = [not record["labels"]["complete"] for record in records]
    assert f1_score(disconnected, scores.probabilities < 0.5) > 0.72


def test_a_model_of_version_1_ignores_the_features_that_it_never_saw():
    old = {"version": 1, "bias": 0, "places": list(range(1 << 17)), "values": [0.1] * (1 << 17)}
    model, ending = EndingModel.from_json(old), [says("Hm."), user("Well?"), says("Done.")]
    chances = {model.probability([calls("pay"), result(text), *ending]) for text in ("ok", "no")}
    assert len(chances) == 1
