import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kolmogorov.native.assembly import vector_width
from kolmogorov.native.recording import Recorder, Unrecordable
from kolmogorov.native.replay import Replay

pytestmark = pytest.mark.skipif(not vector_width(), reason="needs AVX2 or AVX-512")
WIDE = torch.cat([torch.linspace(-30, 30, 2001), torch.tensor([0, -200, 1e-20, math.inf, -math.inf, math.nan])])


def replayed(function, *inputs, by_columns=False):
    """The inputs get their values only after the recording."""
    stand_ins = [torch.zeros_like(tensor) for tensor in inputs]
    out = torch.zeros_like(function(*inputs))
    replay = Replay(lambda: out.copy_(function(*stand_ins)), Recorder(out.dtype, by_columns))
    assert not out.any()
    for stand_in, tensor in zip(stand_ins, inputs, strict=True):
        stand_in.copy_(tensor)
    replay()
    return out


@pytest.mark.parametrize("function", [torch.exp, torch.log, torch.sqrt, torch.erfc, torch.sigmoid, lambda x: x**1.3])
def test_elementary_functions_are_accurate_in_relative_terms(function):
    inputs = WIDE[WIDE.abs() != math.inf]
    torch.testing.assert_close(replayed(function, inputs), function(inputs), rtol=2e-5, atol=1e-25, equal_nan=True)


@pytest.mark.parametrize("function", [torch.sin, torch.cos, torch.tanh, torch.nn.functional.gelu])
def test_the_others_are_accurate_in_absolute_terms(function):
    torch.testing.assert_close(replayed(function, WIDE[:-6]), function(WIDE[:-6]), rtol=1e-6, atol=3e-6)


@pytest.mark.parametrize("name", ["exp", "log", "erfc", "sigmoid", "sin", "cos", "tanh"])
def test_in_float64_they_have_thirteen_digits(name):
    inputs, function = torch.cat([WIDE[:-3].double() / 1.2, torch.tensor([math.nan, 1e-3, 650])]), getattr(torch, name)
    floor = 1e-13 if name in ("sin", "cos", "tanh") else 1e-300
    torch.testing.assert_close(replayed(function, inputs), function(inputs), rtol=2e-13, atol=floor, equal_nan=True)


@given(*[st.integers(1, 70)] * 3, st.sampled_from([torch.float32, torch.float64]))
def test_a_layer_by_columns_of_any_shape(rows, inner, columns, dtype):
    generator, shapes = torch.Generator().manual_seed(rows), [(rows, inner), (columns, inner), (columns,)]
    layer = [torch.randn(*shape, generator=generator, dtype=dtype) for shape in shapes]
    found, tolerance = replayed(torch.nn.functional.linear, *layer, by_columns=True), 200 * torch.finfo(dtype).eps
    torch.testing.assert_close(found, torch.nn.functional.linear(*layer), rtol=tolerance, atol=tolerance)


@given(*[st.integers(1, 70)] * 3, st.booleans(), st.booleans())
def test_products_and_sums_of_any_shape(rows, inner, columns, flip_left, flip_right):
    generator = torch.Generator().manual_seed(rows)
    left, right, bias = (torch.randn(*s, generator=generator) for s in [(rows, inner), (inner, columns), (columns,)])
    left, right = (m.T.contiguous().T if flip else m for m, flip in [(left, flip_left), (right, flip_right)])

    def function(left, right, bias):
        product = torch.addmm(bias, left, right, beta=0.5)
        return torch.cat([product * product.mean(), product.sum(0)[None]]) + left[:, 0].sum() + product.sum(1).mean()

    torch.testing.assert_close(replayed(function, left, right, bias), function(left, right, bias), rtol=1e-4, atol=2e-3)


@pytest.mark.parametrize("function", [lambda x: x.sort().values, lambda x: x.cumsum(0), lambda x: x.double().float()])
def test_what_cannot_be_replayed_is_refused_and_nothing_changes(function):
    values = torch.ones(3)
    with pytest.raises(Unrecordable):
        Replay(lambda: function(values.add_(1)))
    assert values.tolist() == [1, 1, 1]
