import numpy as np
import pytest

from graphdet.datasets.summary import DataSummary
from graphdet.graph import Graph, Grid
from graphdet.models.settings import DetectorSettings

PATH = Graph([[0, 0], [5, 5], [9, 0]], [[0, 1], [1, 2]], [1, 1])
STAR = Graph([[5, 5], [0, 0], [9, 0], [5, 9]], [[0, 1], [0, 2], [0, 3]])


def derive_settings(*images):
    return DataSummary.combine(DataSummary.from_image(grid, label) for grid, label in images).derive_settings()


def test_the_labels_decide_on_radii_and_bends():
    assert derive_settings((Grid(), STAR)) == dict(radii=False, tolerance=np.inf)
    assert derive_settings((Grid(), STAR), (Grid(), PATH)) == dict(radii=True)
    assert derive_settings((Grid(), Graph.empty(2))) == {}


def test_spacings_are_compared_in_one_unit():
    grids = [Grid(spacing=(2, 4), unit="um"), Grid(spacing=(0.004, 0.006), unit="mm"), Grid(spacing=(70, 70))]
    settings = DetectorSettings().updated(derive_settings(*((grid, PATH) for grid in grids)))
    assert settings.spacing == pytest.approx((15**0.5,) * 2)
    assert settings.unit == "um"
    assert settings.spacing_in("mm") == pytest.approx((15**0.5 / 1000,) * 2)


@pytest.mark.parametrize("unknown", [None, (1, 1)])
def test_one_image_without_a_spacing_leaves_the_model_without_one(unknown):
    assert "spacing" not in derive_settings((Grid(spacing=(2, 2)), PATH), (Grid(spacing=unknown), PATH))
