"""Answers on behalf of a policy that is no Pi05 of ours."""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from rtcore import wire


def checked_reply(
    request: wire.Request,
    offer: wire.Offer,
    horizon: int,
    candidates: Any,
    **more: Mapping[str, object],
) -> wire.Reply | wire.Error:
    """From what a stranger's code has given. `more` are the reply's extras and notes."""
    count, shape = request.sampler.candidates, (horizon, len(offer.joints or request.state))
    try:
        if len(candidates) != count:
            raise ValueError(f"{count} candidates were asked for, and {len(candidates)} came")
        chunks = [_checked_rows(chunk, shape) for chunk in candidates]
        fields = {"number": request.number, "candidates": chunks, "extras": {}}
        return msgspec.convert(fields | more, wire.Reply)
    except ValueError as error:
        return wire.Error(request.number, f"the chunk cannot be played: {error}", bad_chunk=True)


def unanswerable(message: wire.Message) -> wire.Error:
    name, number = type(message).__name__, getattr(message, "number", None)
    return wire.Error(number, f"only a Pi05 of ours, over ZeroMQ, answers the message {name}")


def _checked_rows(chunk: Any, shape: tuple[int, int]) -> Any:
    try:
        # NumPy cannot read a tensor that is on a GPU, has a gradient or is bfloat16.
        rows = np.asarray(chunk.tolist() if hasattr(chunk, "tolist") else chunk, np.float64)
    except (ValueError, TypeError, OverflowError, RuntimeError) as error:
        raise ValueError(f"a {type(chunk).__name__} is no table of numbers: {error}") from error
    if rows.shape != shape:
        problem = f"policy.horizon and the joints need shape {shape}, not {rows.shape}"
        if rows.shape[1:] == shape[1:]:
            problem += f"; if the policy is right, set policy.horizon = {len(rows)}"
        raise ValueError(problem)
    if not np.isfinite(rows).all():
        raise ValueError("it is not finite")
    return rows.tolist()
