"""Labelled sentences, and reworded variants of them, as in appendix H of the DyVal paper."""

from agentguard_envs.sentences.env import SentenceEnv, read_sentences
from agentguard_envs.sentences.variants import variants

__all__ = ["SentenceEnv", "read_sentences", "variants"]
