import torch
from mmengine.optim import build_optim_wrapper


def test_half_precision_on_a_gpu_and_fp32_elsewhere(device):
    model = torch.nn.Linear(4, 4).to(device)
    cfg = dict(
        type="MixedPrecisionOptimWrapper",
        optimizer=dict(type="AdamW", lr=0.1, fused=True),
        clip_grad=dict(max_norm=1),
    )
    wrapper = build_optim_wrapper(model, cfg)
    before = model.weight.detach().clone()
    with wrapper.optim_context(model):
        output = model(torch.ones(4, device=device))
    wrapper.update_params(output.float().sum() / 100)

    if device.type == "cpu":
        assert output.dtype == torch.float32
    else:
        has_bf16 = torch.cuda.get_device_capability() >= (8, 0)
        assert output.dtype == (torch.bfloat16 if has_bf16 else torch.float16)
    assert (model.weight < before).all()
    wrapper.load_state_dict(wrapper.state_dict())
