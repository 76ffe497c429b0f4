import numpy as np
import pytest

from pixpoint.datasets.intensity import IntensityStatistics

EIGHT_BITS = np.random.default_rng(0).gamma(4, 15, 5000).clip(0, 255).round()
SCALES = {"0 to 1": 1 / 255, "8 bits": 1, "12 bits": 16, "16 bits": 257}


def compute_factor(input_values, training_values):
    return IntensityStatistics.from_values(input_values).compute_scale_factor(
        training_values.mean(), training_values.std()
    )


@pytest.mark.parametrize("input_scale", SCALES)
@pytest.mark.parametrize("training_scale", SCALES)
@pytest.mark.parametrize("brightness", [0.5, 1])
def test_every_bit_depth_scales_to_every_other(input_scale, training_scale, brightness):
    actual = compute_factor(EIGHT_BITS * SCALES[input_scale] * brightness, EIGHT_BITS * SCALES[training_scale])
    assert actual == pytest.approx(SCALES[training_scale] / SCALES[input_scale], rel=0.01)


def test_scale_factor_for_10_bits_and_narrow_value_ranges():
    assert compute_factor(EIGHT_BITS * 4, EIGHT_BITS) == 1 / 4
    assert compute_factor(EIGHT_BITS * 20 // 256, EIGHT_BITS * 20) == 256


@pytest.mark.parametrize("scale", SCALES.values())
def test_dark_site_is_not_rescaled(scale):
    assert compute_factor(EIGHT_BITS * scale / 10, EIGHT_BITS * scale) == 1


def test_pooled_statistics_equal_those_of_the_concatenated_values():
    pooled = IntensityStatistics.pool(map(IntensityStatistics.from_values, [EIGHT_BITS[:100], None, EIGHT_BITS[100:]]))
    assert vars(pooled) == pytest.approx(vars(IntensityStatistics.from_values(EIGHT_BITS)))


@pytest.mark.parametrize("training_scale", SCALES)
def test_saturated_returns_do_not_change_the_factor(training_scale):
    saturated = np.append(EIGHT_BITS, [65535] * 10)
    assert compute_factor(saturated, EIGHT_BITS * SCALES[training_scale]) == pytest.approx(
        SCALES[training_scale], rel=0.01
    )
