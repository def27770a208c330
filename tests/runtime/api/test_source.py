"""Seeing and debugging generated code: `source`, its page, `pdb`, `check_grad` and the NaN mode."""

import dataclasses
import html.parser
import io
import pdb
import re
import runpy
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ad_compiler as ad
from ad_compiler import Tensor, nn

pytestmark = pytest.mark.usefixtures("python_backend")

X = np.array([0.5, -1.0, 2.0])


def activate(x):
    return np.tanh(x)


def loss(x, w):
    h = activate(x * w)  # <script>alert("a & b")</script>
    return np.sum(h * h)


def stepped(x, w):
    for _ in range(40):
        x = np.sin(x) * w
    return np.sum(x)


@pytest.mark.parametrize("function", [loss, stepped])
def test_a_saved_module_runs_without_this_package(function, tmp_path):
    program = (
        "import sys, numpy, saved; x = numpy.array([0.5, -1.0, 2.0]);"
        f"print(*numpy.hstack(saved.{function.__name__}_value_and_grad(x, x + 1)));"
        "assert 'ad_compiler' not in sys.modules"
    )
    ad.source(function, X, X + 1).save(tmp_path / "saved.py")
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    value, gradients = ad.value_and_grad(function, (0, 1))(X, X + 1)
    assert_allclose(list(map(float, printed.split())), np.hstack([value, *gradients]))


@pytest.mark.parametrize("function", [loss, stepped])
def test_a_saved_module_can_be_edited_and_attached_as_a_rule(function, tmp_path):
    path, name = tmp_path / "rule.py", function.__name__
    ad.source(function, X, X + 1).save(path)
    header = re.search(rf"def {name}_adjoint\(saved, (\w+)\):\n", text := path.read_text())
    path.write_text(text.replace(header[0], f"{header[0]}    {header[1]} = 2 * {header[1]}\n"))
    module, edited = runpy.run_path(path), ad.custom_vjp(function)
    edited.defvjp(module[f"{name}_forward"], module[f"{name}_adjoint"])
    assert_allclose(ad.grad(edited, 1)(X, X + 1), 2 * ad.grad(function, 1)(X, X + 1))


def test_the_parts_of_a_source():
    net, x = nn.Dense(3, 2), Tensor(np.ones((4, 3), np.float32))
    net.bias.requires_grad = False
    code = ad.source(net, x)
    assert code.forward in str(code) and code.adjoint in str(code)
    assert "d_weight" in code.adjoint and "d_bias" not in code.adjoint
    assert "def entry(" in code.lowered
    assert "d_w" not in ad.source(ad.grad(loss), X, X + 1).adjoint
    with pytest.raises(ValueError, match=r"\.py or an \.html"):
        code.save("gradient.txt")


def test_source_runs_nothing():
    def overwrite(x):
        x[:] = x * x
        return x.sum()

    x = X.copy()
    assert "d_x" in ad.source(overwrite, x).adjoint
    assert_allclose(x, X)


def test_pdb_steps_through_an_adjoint():
    gradient = ad.grad(loss)
    gradient(X, X + 1)
    (path,) = {c.path for c in gradient._signatures.latest.constants.values() if hasattr(c, "pull")}
    line = next(k for k, s in enumerate(path.read_text().splitlines(), 1) if "def loss_adj" in s)
    commands = f"break {path}:{line + 1}\ncontinue\nnext\nlist\nclear 1\ncontinue\n"
    shown = io.StringIO()
    debugger = pdb.Pdb(stdin=io.StringIO(commands), stdout=shown, nosigint=True, readrc=False)
    assert_allclose(debugger.runcall(gradient, X, X + 1), gradient(X, X + 1))
    assert "loss_adjoint()" in shown.getvalue()
    assert "return np.sum(h * h)" in shown.getvalue()


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.rows = set(), []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "div":
            self.rows.append([dict(attributes)["class"].split(), ""])

    def handle_data(self, data):
        if self.rows:
            self.rows[-1][1] += data


@pytest.mark.parametrize("has_pygments", [True, False])
def test_the_page_escapes_text_and_links_lines(has_pygments, tmp_path, monkeypatch):
    if not has_pygments:
        monkeypatch.setitem(sys.modules, "pygments", None)
    ad.source(loss, X, X + 1).save(tmp_path / "loss.html")
    page = Page(text := (tmp_path / "loss.html").read_text())
    assert page.tags == {"html", "meta", "title", "style", "div", "section", "header", "span", "a"}
    assert ('class="ad-k"' in text) == has_pygments
    classes = next(c for c, row in page.rows if '<script>alert("a & b")</script>' in row)
    marked = "\n".join(row for others, row in page.rows if classes[0] in others)
    assert f":has(.{classes[1]}:hover) .{classes[0]} " in text
    assert "np.tanh(" in marked and "d_x" in marked and "np.sum(h * h)" not in marked


@dataclasses.dataclass
class Settings:
    gains: list
    steps: int


def writes(settings, x):
    for _ in range(settings.steps):
        x *= np.exp(settings.gains[0] * x) / np.sum(np.exp(x * settings.gains[1]))
    return {"state": x, "count": settings.steps}


def test_check_grad_accepts_right_gradients():
    x = X.copy()
    ad.check_grad(writes, Settings([0.5, np.ones(3)], 2), x)
    assert_allclose(x, X)
    ad.check_grad(lambda x: np.maximum(x, 0) + np.abs(x), np.array([0.0, 1.0, -1e6]))
    ad.check_grad(stepped, np.linspace(0, 1, 500), 1.1)
    net = nn.SequentialCell(nn.Dense(3, 8), nn.Tanh(), nn.Dense(8, 2), nn.Softmax())
    before = net[0].weight.tolist()
    ad.check_grad(net, Tensor(np.float32([X, -X])))
    assert net[0].weight.tolist() == before


@pytest.mark.parametrize(
    ("size", "error", "place"),
    [(3, 1e-3, r"settings.gains\[1\]\[2\]: the gradient is"), (4000, 1, "in a random direction")],
)
def test_check_grad_says_where(size, error, place):
    square, wrong = ad.custom_vjp(lambda x: x * x), np.where(np.arange(size) == 2, 1 + error, 1)
    square.defvjp(lambda x: (x * x, x), lambda x, g: (2 * x * g * wrong,))
    with pytest.raises(AssertionError, match=place) as caught:
        ad.check_grad(lambda settings: square(settings.gains[1]), Settings([1.0, np.ones(size)], 2))
    assert str(caught.value).count("\n") == 1


def test_check_grad_finds_a_lost_weight_and_refuses_randomness():
    class Stopped(nn.Dense):
        def construct(self, x):
            return x @ self.weight.T + ad.ops.stop_gradient(self.bias)

    x = Tensor(np.ones((2, 30), np.float32))
    with pytest.raises(AssertionError, match=r"bias\[0\]: the gradient is 0, but"):
        ad.check_grad(Stopped(30, 1), x)
    with pytest.raises(ValueError, match="another result on each call"):
        ad.check_grad(nn.Dropout(p=0.5).set_train(), x)
    with pytest.raises(TypeError, match="returns no float"):
        ad.check_grad(np.argmax, X)


def distance(x, mask):
    weights = np.exp(x + mask)
    for i in range(len(x)):
        radius = np.sqrt(x[i]) + 1
        weights[i] *= radius
    return np.sum(weights)


def test_the_nan_mode_names_the_line_and_the_variable(backend):
    gradient, mask = ad.compile(ad.grad(distance), debug_nans=True), np.array([0, -np.inf])
    assert_allclose(gradient(np.ones(2), mask), [2.5 * np.e, 0])
    for x, cause, line in [
        (-1, "`sqrt` gave NaN in the forward pass, while computing `radius`", "radius = np.sqrt"),
        (1e3, "`exp` gave inf in the forward pass, while computing `weights`", "weights = np.exp"),
        (0, "gave inf in the backward pass, while computing `d_", "radius = np.sqrt"),
    ]:
        with pytest.raises(FloatingPointError) as caught:
            gradient(np.array([x, 1.0]), mask)
        assert cause in str(caught.value) and line in str(caught.value)


def test_the_nan_mode_from_the_environment_reaches_a_pullback(monkeypatch):
    assert ad.vjp(lambda x: np.sqrt(x), 0.0)[1](1.0) == (np.inf,)
    monkeypatch.setenv("AD_COMPILER_DEBUG_NANS", "1")
    _, pullback = ad.vjp(lambda x: np.sqrt(x), 0.0)
    with pytest.raises(FloatingPointError, match="backward"):
        pullback(1.0)


def test_an_invented_name_is_explained_in_the_users_words():
    def kernel(scale, gaps):
        return np.sum(scale * np.exp(-0.5 * gaps / scale**2))

    adjoint = ad.source(ad.grad(kernel), 2.0, np.ones(30)).adjoint
    assert "#   result_factor is np.exp(-0.5 * gaps / scale**2)" in adjoint


@pytest.mark.parametrize("bounds", [(2, 5), (-4, -1), (-2, 1), (-99, 2), (25, 99), (7, 3)])
def test_a_slice_keeps_its_run_time_bounds(bounds):
    def window(x, ends):
        start, stop = ends
        return np.sum(x[start:stop] ** 2)

    x, gradient = np.arange(30.0), ad.grad(ad.compile(window, backend="python"))
    expected = np.zeros(30)
    expected[slice(*bounds)] = 2 * x[slice(*bounds)]
    np.testing.assert_array_equal(gradient(x, np.array(bounds)), expected)
    assert "d_x[start:stop]" in ad.source(gradient, x, np.array(bounds)).adjoint


@pytest.mark.parametrize("backend", ["python", "numba"])
def test_a_block_is_added_where_numpy_would(backend):
    def assembled(block, corners):
        whole = np.zeros((6, 6))
        for k in corners:
            whole[k : k + 2, k : k + 2] += block
        return whole

    compiled, block = ad.compile(assembled, backend=backend), np.array([[1.0, 2], [3, 4]])
    corners = np.array([0, 4, -4])
    np.testing.assert_array_equal(compiled(block, corners), assembled(block, corners))
    for outside in (5, -2, 9):
        with pytest.raises(ValueError, match="shape"):
            compiled(block, np.array([0, 1, outside]))
