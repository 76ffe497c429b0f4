import pytest
import torch

from pixpoint.diagnostics.smoke_tests.fixture import SmokeTestFixture
from pixpoint.runners.training.loop import Trainer


@pytest.fixture(scope="session")
def smoke_fixture(tmp_path_factory):
    return SmokeTestFixture.prepare(tmp_path_factory.mktemp("smoke_fixture"))


@pytest.fixture
def make_trainer(smoke_fixture):
    def build_trainer(name="res16unet", held_out=(), **changes):
        method = smoke_fixture.make_method(
            name, **{"steps": 4, "radius": 2, "crop": [64, 64], "min_crop": 64} | changes
        )
        return Trainer(method, smoke_fixture.data, 0, torch.device("cpu"), {}, held_out=held_out)

    return build_trainer
