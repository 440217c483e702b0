"""A running policy server, of any protocol, as the policy of a study's setting."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from msgspec.structs import replace

from rtcore import wire
from rtcore.behavior import RemotePolicy
from rtcore.config import Config
from rtcore.errors import ConfigError
from rtcore.link.client import Answer
from rtcore.study.plan import Setting

# The keys of `[policy]` that take effect whatever the server is.
CLIENT_KEYS = (
    "endpoint", "keys", "timeout_s", "silence_s", "extra_delay_ms", "jpeg_quality",
    "robot", "horizon", "row_rate_hz",
)  # fmt: skip


@contextmanager
def connect_server(
    setting: Setting, config: Config
) -> Iterator[Callable[[wire.Hello | wire.Request], Answer]]:
    """Yield a function that blocks for each response. It raises `Fault` on a timeout."""
    with closing(RemotePolicy(config)) as server:
        offer = server.await_offer()
        require_server_settings(setting, offer)

        def answer(message: wire.Hello | wire.Request) -> Answer:
            if isinstance(message, wire.Hello):
                return offer
            # `policy.timeout_s` is in simulated time, which stops meanwhile.
            return server.ask_all([replace(message, timeout_s=config.run.wait_seconds)])[0]

        yield answer


def require_server_settings(setting: Setting, offer: wire.Offer) -> None:
    """Reject a stated key of the model, unless the server reports the same value."""
    policy = setting.config.policy
    names = [key.split(".")[1] for key in setting.stated_keys if key.startswith("policy.")]
    for name in names:
        value, reported = getattr(policy, name), offer.settings.get(name)
        if name not in CLIENT_KEYS and value != reported:
            raise ConfigError(
                f"{setting.name}: policy.{name} = {value!r} has no effect on the server at "
                f"{policy.endpoint}, which reports {'no value' if reported is None else reported}"
            )
