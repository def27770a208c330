"""`profile` gives time and saved bytes to the user's lines and Cells."""

import inspect

import numpy as np
import pytest

import ad_compiler as ad
from ad_compiler import Tensor, nn

pytestmark = pytest.mark.usefixtures("native_backend")
RANDOM = np.random.default_rng(0)


def stepped(u, steps):
    for _ in range(steps):
        u = np.sin(u) * u  # <b>
    return np.sum(u)


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return __file__, first + next(k for k, line in enumerate(lines) if text in line)


def test_a_line_has_its_times_and_what_it_saves():
    u = RANDOM.normal(size=2000)
    profile = ad.profile(ad.grad(stepped), u, 50)
    np.testing.assert_allclose(profile.result, ad.grad(stepped)(u, 50))
    cost = profile.lines[line_of(stepped, "np.sin")]
    assert cost.forward > 0 and cost.adjoint > 0
    assert 49 * u.nbytes <= profile.total.saved <= 3 * 51 * u.nbytes
    assert sum(each.saved for each in profile.lines.values()) == profile.total.saved
    assert "u = np.sin(u) * u" in str(profile)


def test_a_function_without_a_gradient_saves_nothing():
    profile = ad.profile(stepped, np.ones(100), steps=3)
    assert profile.total.forward > 0 and not profile.total.adjoint and not profile.total.saved


def test_the_call_has_its_effects_once():
    def count(counter):
        counter[0] += 1

    ad.profile(count, counter := np.zeros(1))
    assert counter[0] == 1


class Wide(nn.Cell):
    def __init__(self):
        super().__init__()
        self.dense = nn.Dense(64, 64)

    def construct(self, x):
        return ad.ops.tanh(self.dense(x)).sum()


def test_cells_have_their_own_costs():
    ad.set_seed(0)
    net, x = Wide(), Tensor(RANDOM.normal(size=(32, 64)), ad.float32)
    profile = ad.profile(ad.value_and_grad(net, None, net.trainable_params()), x)
    assert profile.cells["Dense"].adjoint > 0 and profile.cells["Wide"].forward > 0
    assert all(file == __file__ for file, _ in profile.lines)


def test_the_page_shows_the_users_text_as_text(tmp_path):
    profile = ad.profile(ad.grad(stepped), np.ones(100), 3)
    profile.save(tmp_path / "profile.html")
    page = (tmp_path / "profile.html").read_text("utf-8")
    assert "# &lt;b&gt;" in page and "# <b>" not in page and "adjoint ms" in page
    with pytest.raises(ValueError, match=r"\.html"):
        profile.save(tmp_path / "profile.txt")


def test_errors_are_the_calls_own():
    with pytest.raises(IndexError):
        ad.profile(lambda x, k: x[k], np.ones(3), np.array(5))
    with pytest.raises(TypeError, match="function or a Cell"):
        ad.profile(3.0)
