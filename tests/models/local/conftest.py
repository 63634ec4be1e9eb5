import pytest

from testkit import tiny_models


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """Save a tiny network of some kind in bfloat16, and return its folder."""

    def save(kind="llama", gain=1):
        monkeypatch.setattr(
            "transformers.AutoTokenizer.from_pretrained", lambda *_, **__: tiny_models.tokenizer()
        )
        network = tiny_models.network(kind)
        for name, parameter in network.named_parameters():
            parameter.data *= gain
            if name.endswith("bias"):
                parameter.data.normal_()
        network.bfloat16().save_pretrained(tmp_path / kind)
        return tmp_path / kind

    return save
