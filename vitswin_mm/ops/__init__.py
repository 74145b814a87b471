"""Stateless functions: the plain PyTorch form, and the choice between it and a kernel."""
