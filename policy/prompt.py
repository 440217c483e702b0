"""The task and the state, as the text and the tokens that the model reads."""

from itertools import chain
from typing import Protocol

import numpy as np
from sentencepiece import SentencePieceProcessor

from rtcore.arrays import Floats
from rtcore.errors import ConfigError

BINS = 256


class Tokenizer(Protocol):
    def __call__(self, *parts: str) -> list[int]:
        """The start token, and then each part encoded by itself."""


def state_bins(normalised_state: Floats) -> list[int]:
    """A value below -1 falls in bin -1."""
    return [int(i) - 1 for i in np.digitize(normalised_state, np.linspace(-1, 1, BINS + 1)[:-1])]


def state_tokens(normalised_state: Floats, width: int) -> list[int]:
    """For a staged model, which has no text: each bin is a row of the embedding table."""
    padded = np.pad(normalised_state, (0, width - len(normalised_state)))
    return state_bins(np.maximum(padded, -1))


def prompt_parts(task: str, normalised_state: Floats | None) -> tuple[str, ...]:
    cleaned = task.strip().replace("_", " ").replace("\n", " ")
    if normalised_state is None:
        return cleaned, "\n"
    bins = " ".join(map(str, state_bins(normalised_state)))
    return (f"Task: {cleaned}, State: {bins};\nAction: ",)


def sentencepiece(model: bytes, vocabulary: int) -> Tokenizer:
    processor = SentencePieceProcessor()
    try:
        processor.LoadFromSerializedProto(model)
    except RuntimeError as error:
        raise ConfigError("policy.tokenizer is not a SentencePiece model") from error
    if len(processor) != vocabulary:
        raise ConfigError(
            f"policy.tokenizer has {len(processor)} pieces, but the checkpoint has {vocabulary}"
        )
    return lambda *parts: [processor.bos_id(), *chain(*map(processor.encode, parts))]
