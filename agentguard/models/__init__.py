"""The model protocol. Back ends are imported only when they are asked for."""

from agentguard.models.loading import load_model
from agentguard.models.protocol import (
    Budget,
    Capabilities,
    Draw,
    Message,
    Meter,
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
