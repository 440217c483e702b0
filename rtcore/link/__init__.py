"""Between a robot and a policy server: both ends, their keys and their handshake."""
