"""Shared by the tests."""

import os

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


def outputs_and_gradients(function, inputs, parameters=()):
    """The outputs, then the gradients of the inputs and parameters for a fixed random loss."""
    inputs = [x.detach().requires_grad_() for x in inputs]
    outputs = function(*inputs)
    outputs = [outputs] if isinstance(outputs, torch.Tensor) else list(outputs)
    generator = torch.Generator().manual_seed(1)
    # bfloat16 values, so that every dtype gets exactly the same loss.
    seeds = [torch.randn(y.shape, generator=generator).bfloat16().to(y) for y in outputs]
    return [*outputs, *torch.autograd.grad(outputs, [*inputs, *parameters], seeds)]


def assert_all_close(actual, expected, tolerance):
    errors = [relative_error(a, e) for a, e in zip(actual, expected, strict=True)]
    assert all(error <= tolerance for error in errors), [f"{error:.1e}" for error in errors]


def end_rank():
    """Skip Python's shutdown, which aborts if one of gloo's threads is still freeing a tensor."""
    torch.distributed.barrier()
    os._exit(0)
