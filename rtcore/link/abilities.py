"""What a server can do that is no Pi05 of ours, or is reached through another's protocol."""

from collections.abc import Collection, Iterator
from typing import Final

from msgspec.structs import replace

from rtcore import wire
from rtcore.strategy.presets import PRESETS

UNKNOWN: Final = "unknown"


def unknown_model(identity: str | None) -> wire.Model:
    """`identity` stands in for the weights' hash, so that a change of server shows."""
    return wire.Model(identity or UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN)


def narrowed(offer: wire.Offer, samplers: Collection[str], candidates: bool) -> wire.Offer:
    """To those samplers in their basic form. With `candidates`, the plain one may give several."""
    return replace(
        offer,
        samplers=tuple(name for name in offer.samplers if name in samplers),
        settings=offer.settings | {"basic": True, "candidates": candidates},
    )


def unmet(asked: wire.Sampling, offer: wire.Offer) -> Iterator[str]:
    if asked.name not in offer.samplers:
        there_are = ", ".join(offer.samplers)
        yield f"strategy.name needs the sampler {asked.name}, and it has {there_are}"
    elif offer.settings.get("basic"):
        batches = asked.name == "plain" and offer.settings["candidates"]
        beyond = {
            "candidates": asked.candidates > 1 and not batches,
            "carry_noise": asked.noise_row is not None,
            "guidance": asked.guidance != 1,
            "paint.shifted_grid": asked.options.get("shifted_grid"),
            "rtc.sigma": asked.options.get("sigma", 1) != 1,
            "rtc.jacobian": not asked.options.get("jacobian", True),
        }
        for key in filter(beyond.get, beyond):
            yield f"it cannot honour strategy.{key} with the sampler {asked.name}"


def strategies(offer: wire.Offer) -> Iterator[str]:
    """The presets that it can serve."""
    for name, recipe in PRESETS.items():
        noise_row = 0 if recipe.carry_noise else None
        if not any(
            unmet(wire.Sampling(recipe.sampler, None, {}, recipe.candidates, noise_row), offer)
        ):
            yield name
