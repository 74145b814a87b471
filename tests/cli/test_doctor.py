import torch

from vitswin_mm.cli import main
from vitswin_mm.compat import REPAIRS


def test_reports_versions_backend_and_repairs(capsys, device):
    main(["doctor"])
    facts, repairs = capsys.readouterr().out.split("\nRepairs\n")
    rows = dict(line.split(maxsplit=1) for line in facts.splitlines())
    assert rows["torch"].startswith(torch.__version__.partition("+")[0])
    if device.type == "cpu":
        assert rows["backend"].startswith("torch: ") and "CUDA" in rows["backend"]
    else:
        assert rows["device"] == torch.cuda.get_device_name()
    assert [line.split()[0] == "active" for line in repairs.splitlines()] == list(REPAIRS.values())


def test_warns_of_two_distributions_with_one_import_name(capsys, tmp_path, monkeypatch):
    for name in ("mmcv", "mmcv_lite"):
        (tmp_path / f"{name}-2.1.0.dist-info").mkdir()
        (tmp_path / f"{name}-2.1.0.dist-info" / "METADATA").write_text("Version: 2.1.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    main(["doctor"])
    assert "overwrite each other" in capsys.readouterr().out
