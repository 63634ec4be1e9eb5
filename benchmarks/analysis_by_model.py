"""The paper's methods on real models, beside the defaults on the same conversations. It resumes.

python benchmarks/analysis_by_model.py
"""

import time

from harness import Log, table
from logs import cut_copy, is_test, load, scored, written
from sklearn.metrics import f1_score, roc_auc_score

from agentguard import Store
from agentguard.analysis import Monitor, analyze
from agentguard.analysis.completion.end_tag import EndTagModel
from agentguard.analysis.completion.judge import judge_question
from agentguard.analysis.model_client import ModelClient
from agentguard.analysis.options import Options
from agentguard.models.questions import says_yes
from agentguard.store.cache import Cache

SMALL = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
SCORED = 100


def lora():
    log, conversations = Log("end-tag"), load("webshop_react")
    train = [c for c in conversations if not is_test(c)]
    test = [c for c in conversations if is_test(c)]
    whole = [c for c in test if c["labels"]["complete"]][:SCORED]
    real = [c["messages"] for c in test if not c["labels"]["complete"]]
    cases = [c["messages"] for c in whole] + list(map(cut_copy, whole)) + real

    def default():
        store = Store(written(train).with_name("store.db"))
        store.import_files(written(train))
        analyze(store)
        return Monitor(store).p_complete

    def end_tag(tagged):
        model = EndTagModel(SMALL)
        if tagged is not None:
            model.fit([c["messages"] for c in train], tagged=tagged)
        return model.probability

    def judge():
        ask = ModelClient(Options(model=SMALL, completion="judge"), Cache(None)).ask
        return lambda messages: float(says_yes(ask("Judging", [judge_question(messages)], 3)[0]))

    methods = {
        "default": default,
        "LoRA with the end tag": lambda: end_tag(True),
        "LoRA without it": lambda: end_tag(False),
        "prompted": lambda: end_tag(None),
        "judge": judge,
    }
    rows = []
    for name, build in methods.items():
        if not log.rows(method=name):
            started = time.process_time()
            chances = list(map(build(), cases))
            log.add(method=name, chances=chances, seconds=time.process_time() - started)
        (row,) = log.rows(method=name)
        doubts = [1 - chance for chance in row["chances"]]
        cut, unfinished = doubts[: 2 * SCORED], doubts[:SCORED] + doubts[2 * SCORED :]
        rows.append([name, f"{row['seconds']:.0f}"])
        for some in (cut, unfinished):
            truth = [at >= SCORED for at in range(len(some))]
            rows[-1] += [
                scored(f1_score, truth, [d > 0.5 for d in some]),
                f"{roc_auc_score(truth, some):.2f}",
            ]
    header = [f"F1, {SCORED} cut copies", "AUROC", f"F1, {len(real)} really unfinished", "AUROC"]
    table(["method", "core-seconds", *header], rows, name="end-tag")


if __name__ == "__main__":
    lora()
