"""The model protocol. Back ends are imported only when they are asked for."""

from agentguard.messages import Message
from agentguard.models.loader import load_model
from agentguard.models.meter import Budget, Meter
from agentguard.models.protocol import (
    Capabilities,
    Draw,
    Model,
    Piece,
    Prompt,
    Request,
    Sample,
    Scorer,
    Token,
)

__all__ = [
    "Budget",
    "Capabilities",
    "Draw",
    "Message",
    "Meter",
    "Model",
    "Piece",
    "Prompt",
    "Request",
    "Sample",
    "Scorer",
    "Token",
    "load_model",
]
