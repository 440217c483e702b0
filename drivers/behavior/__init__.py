"""BEHAVIOR-1K: R1Pro under the official evaluator."""
