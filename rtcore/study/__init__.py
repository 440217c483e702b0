"""Paired studies: a baseline and its variants, each run on the same panel of instances."""
