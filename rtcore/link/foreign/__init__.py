"""The WebSocket protocols of openpi and XPolicyLab, translated to and from `wire` at both ends."""
