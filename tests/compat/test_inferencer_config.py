import pytest
import torch
from mmdet.apis import DetInferencer
from mmseg.apis import MMSegInferencer


@pytest.mark.parametrize("inferencer", [DetInferencer, MMSegInferencer])
def test_the_config_in_a_checkpoint_is_not_executed(inferencer, tmp_path):
    witness, weights = tmp_path / "witness", tmp_path / "weights.pth"
    torch.save(dict(state_dict={}, meta=dict(cfg=f"open({str(witness)!r}, 'w').close()")), weights)
    with pytest.raises(ValueError, match="needs a config"):
        inferencer(None, str(weights), device="cpu")
    assert not witness.exists()
