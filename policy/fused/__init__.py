"""Triton kernels for the operations of `policy.operations`, on NVIDIA GPUs from Ampere on.

No kernel uses atomics, so results are bitwise repeatable. The kernels read the same weight arrays
as the portable operations.
"""
