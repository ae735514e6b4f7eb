"""The tolerances leave room for each way in which a healthy GPU may compute, and for no wrong result."""

import numpy as np
import pytest

from tfmatrix.probe import _workloads
from tfmatrix.probe._checks import CheckFailedError
from tfmatrix.probe._graphs import ROUNDED, Workload, require_close
from tfmatrix.probe._workloads import CONVOLUTION

WORKLOADS = {name: one for name, one in vars(_workloads).items() if isinstance(one, Workload)}


def tensorfloat(array, truncate):
    """With ten bits after the point."""
    bits = np.asarray(array, "float32").view("uint32")
    return ((bits + np.uint32(0 if truncate else 0x1000)) & np.uint32(0xFFFFE000)).view("float32")


def transforms(points):
    """Winograd's matrices for a filter of 3, from these points and infinity. The filter's has the fractions."""

    def powers(count):
        return np.array([[point**n for n in range(count)] for point in points] + [[0] * (count - 1) + [1]], float)

    size = len(points) + 1
    scales = np.array([[np.prod([a - b for b in points if b != a])] for a in points] + [[1]])
    return powers(size - 2).T, powers(3) / scales, np.linalg.inv(powers(size)).T * scales


def winograd(images, filters, points, rounded):
    of_output, of_filter, of_input = transforms(points)
    (step, size) = of_output.shape
    (height, width) = np.subtract(images.shape[1:3], 2)
    padded = np.pad(images, [(0, 0), (0, size), (0, size), (0, 0)])
    output = np.zeros((len(images), height + size, width + size, filters.shape[-1]))
    taps = rounded(np.einsum("ai,bj,ijco->abco", of_filter, of_filter, filters))
    for y, x in ((y, x) for y in range(0, height, step) for x in range(0, width, step)):
        tile = rounded(np.einsum("ai,bj,nijc->nabc", of_input, of_input, padded[:, y : y + size, x : x + size]))
        product = np.einsum("nabc,abco->nabo", tile, taps)
        output[:, y : y + step, x : x + step] = np.einsum("ia,jb,nabo->nijo", of_output, of_output, product)
    return output[:, :height, :width]


def error_of_winograd(points, rounded):
    images, filters, weights = CONVOLUTION.inputs()
    output = np.maximum(winograd(images, filters, points, rounded) + 0.5, 0)
    around = np.pad(weights, [(0, 0), (2, 2), (2, 2), (0, 0)])
    by_images = winograd(around, filters[::-1, ::-1].swapaxes(2, 3), points, rounded)
    return require_close([output, by_images], CONVOLUTION.reference(images, filters, weights), 1, "")


@pytest.mark.parametrize("points", [(0, 1, -1), (0, 1, -1, 2, -2)], ids=["2x2", "4x4"])
@pytest.mark.parametrize("truncate", [False, True])
def test_winograd_in_tensorfloat_32_is_well_within_the_convolutions_tolerance(points, truncate):
    assert error_of_winograd(points, lambda array: array) < 1e-6
    error = error_of_winograd(points, lambda array: tensorfloat(array, truncate))
    assert error < CONVOLUTION.tolerance / 2
    assert error > 1e-3 or len(points) == 3


@pytest.mark.parametrize("name", [name for name, one in WORKLOADS.items() if one.tolerance == ROUNDED])
def test_rounded_inputs_are_well_within_the_other_tolerances(name):
    workload = WORKLOADS[name]
    random = np.random.RandomState(0)
    rounded = [array * (1 + random.uniform(-1, 1, array.shape) / 2**11) for array in workload.inputs()]
    assert require_close(workload.reference(*rounded), workload.reference(*workload.inputs()), ROUNDED / 10, "") > 0


@pytest.mark.parametrize("name", WORKLOADS)
@pytest.mark.parametrize(
    "spoil", [np.zeros_like, lambda a: a * np.nan, lambda a: a * 1.05, lambda a: a.flatten()[::-1].reshape(a.shape)]
)
def test_a_wrong_result_is_caught(name, spoil):
    expected = WORKLOADS[name].reference(*WORKLOADS[name].inputs())
    with pytest.raises(CheckFailedError, match="differs from NumPy"):
        require_close([*expected[:-1], spoil(expected[-1])], expected, WORKLOADS[name].tolerance, "")


def test_a_convolution_that_loses_one_product_of_72_is_caught():
    images, filters, weights = CONVOLUTION.inputs()
    expected = CONVOLUTION.reference(images, filters, weights)
    filters[0, 0, 0] = 0
    with pytest.raises(CheckFailedError, match="differs from NumPy"):
        require_close(CONVOLUTION.reference(images, filters, weights)[:1], expected, CONVOLUTION.tolerance, "")
