"""What the WebSocket protocols of openpi, XPolicyLab and the BEHAVIOR evaluator have in common."""
