"""`rtcore serve`: the policy server, until it is signalled."""

from argparse import Namespace

from rtcore.config import Config
from rtcore.link.protocols import expected_requests, require_key, serve_until_signalled
from rtcore.local_policy import ready_service


def main(config: Config, args: Namespace) -> int:
    require_key(config.policy)
    service = ready_service(config, args.random_weights, expected_requests)
    serve_until_signalled(service.answer, config, service.offer.runtime)
    return 0
