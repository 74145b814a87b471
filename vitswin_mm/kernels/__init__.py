"""Triton kernels and their launchers. Only ops/ imports these, and only when one runs."""
