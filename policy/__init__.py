"""Pi05 in JAX: checkpoints, transforms, samplers, the service and small-model training."""

from rtcore.extras import remedy

try:
    from policy.loading import load
    from policy.pi05 import Chunk, Pi05
    from policy.samplers import Inpaint, Paint, Plain, Rtc, Sampler, euler
except ModuleNotFoundError as error:
    error.msg = remedy(error.name) or error.msg
    raise

__all__ = ["Chunk", "Inpaint", "Paint", "Pi05", "Plain", "Rtc", "Sampler", "euler", "load"]
