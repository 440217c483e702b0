"""Trains a small Pi05 from scratch by flow matching."""
