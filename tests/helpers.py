"""Shared by the tests."""

import torch


def randomise(module, std=0.2):
    """Give every parameter a random value: zero biases and unit norms would hide mistakes."""
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            fan_in = parameter[0].numel() if parameter.ndim > 1 else 1
            if name.endswith("weight") and parameter.ndim > 1:
                parameter.normal_(0, fan_in**-0.5)
            else:
                parameter.normal_(float(name.endswith(("weight", "gamma"))), std)
    return module


def relative_error(actual, expected):
    assert actual.shape == expected.shape
    expected = expected.detach().double()
    error = (actual.detach().to(expected) - expected).norm()
    return (error / expected.norm().clamp(min=1e-30)).item()
