"""Skipping the tests that need a model which cannot be downloaded."""

import os
import re
import traceback
from contextlib import contextmanager

import pytest

# The words of transformers and of huggingface_hub for a file that is neither cached nor reachable.
# A model that does not exist gives another error, and so still fails its test.
_UNREACHABLE = re.compile(r"couldn't connect to|[Cc]annot find the requested files")


def skip_if_offline(error_text):
    if _UNREACHABLE.search(error_text):
        from huggingface_hub import constants

        # Spare the later tests their retries. Models that are already cached still load.
        os.environ["HF_HUB_OFFLINE"], constants.HF_HUB_OFFLINE = "1", True
        pytest.skip("a model cannot be downloaded from huggingface.co")


@contextmanager
def skipping_if_offline():
    try:
        yield
    except Exception as error:
        skip_if_offline("".join(traceback.format_exception(error)))
        raise
