import pytest

from tools.demo.shapes import write_dataset


@pytest.fixture
def shapes_folder(tmp_path, monkeypatch):
    """The working directory, holding the data that the demo's configs read."""
    write_dataset(tmp_path / "shapes", train=8, val=2)
    monkeypatch.chdir(tmp_path)
    return tmp_path
