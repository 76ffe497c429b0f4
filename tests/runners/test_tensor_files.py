import pytest
import torch

from pixpoint.runners.subprocesses import Payload
from pixpoint.runners.tensor_files import write_tensor_file

TABLE = torch.arange(12.0).view(3, 4)
TENSORS = {
    "transposed": TABLE.T,
    "one strided value": TABLE[2:, 1],
    "odd byte count": torch.tensor([True, False, True]),
    "scalar": torch.tensor(7),
    "empty": TABLE[:, :0],
    "bfloat16": TABLE.bfloat16(),
}


@pytest.mark.parametrize("tensors", [TENSORS, {"empty": TENSORS["empty"]}, {}])
def test_tensors_of_any_layout_arrive_unchanged_and_the_file_is_deleted(tensors, tmp_path):
    actual, text = write_tensor_file(tmp_path / "batch", (tensors, "text")).take(pin_memory=False)
    torch.testing.assert_close(actual, tensors, atol=0, rtol=0)
    assert text == "text" and not list(tmp_path.iterdir())


def test_a_payload_maps_its_tensors_and_a_write_stays_private(tmp_path, monkeypatch):
    monkeypatch.setattr("pixpoint.runners.subprocesses.ForkingPickler", type("Pickler", (), {}))  # `load` modifies it
    large = torch.ones(1 << 20)
    payload = Payload(TENSORS | {"large": large}, tmp_path / "tensors")
    payload.load()["large"].zero_()
    torch.testing.assert_close(payload.load(), TENSORS | {"large": large}, atol=0, rtol=0)
    assert len(payload._pickled) < large.nbytes / 10
