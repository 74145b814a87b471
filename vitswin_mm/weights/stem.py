"""Fitting an RGB patch embedding to other input channels."""

from collections.abc import Sequence

import torch
from torch import Tensor

Bands = Sequence[str | None]


def default_bands(channels: int) -> Bands:
    """One or two channels are grey. Beyond three, the others start out with no effect."""
    return ["RGB"] * channels if channels < 3 else ["R", "G", "B"] + [None] * (channels - 3)


def fit_stem(weight: Tensor, channels: int, bands: Bands) -> Tensor:
    """`bands` gives each input channel the colours, out of 'RGB', that it stands for.

    A colour's filters are shared equally among its channels, so an image whose channels are copies
    of R, G and B gives what the RGB image gives.
    """
    if weight.shape[1] != 3:
        raise ValueError(f"only an RGB stem can be adapted, and its has {weight.shape[1]} channels")
    colours = [set(band.upper()) if band else set() for band in bands]
    if len(bands) != channels or set().union(*colours) != set("RGB"):
        raise ValueError(
            f"bands={list(bands)} needs an entry for each of the {channels} input channels, each "
            "None or made of the letters R, G and B, and every colour in at least one"
        )
    shares = torch.tensor([[colour in band for band in colours] for colour in "RGB"])
    weight = weight.to(torch.promote_types(weight.dtype, torch.float32))
    shares = shares.to(weight) / shares.to(weight).sum(1, keepdim=True)
    return torch.einsum("dcyx,cb->dbyx", weight, shares)
