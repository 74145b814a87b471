"""Timing our backbones beside their peers; `vitswin-mm bench` is the interface."""
