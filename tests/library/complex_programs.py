"""Real losses of a real vector `x` and a complex one `z`, by the feature that each is about."""

import cmath
import dataclasses

import numpy as np
import scipy.fft
import scipy.linalg

import ad_compiler as ad

_random = np.random.default_rng(3)
X = _random.standard_normal(20)
Z = _random.standard_normal(20) + 1j * _random.standard_normal(20)
GAIN = 0.3 - 1.2j
MIXING = _random.standard_normal((20, 20)) + 1j * _random.standard_normal((20, 20))


def size(z):
    """Treats no two parts alike."""
    flat = np.ravel(z)
    return np.sum(np.sin(flat.real + np.arange(flat.size)) + np.cos(0.7 * flat.imag + 1))


def elementary(x, z):
    half = [np.exp(z), np.log(z), np.sqrt(z), np.sin(z), np.cos(z), np.tan(z), np.tanh(z), z**x]
    rest = [np.arcsin(z), np.arccos(z), np.arctan(z), np.arcsinh(z), np.arccosh(z), np.arctanh(z)]
    more = [np.sinh(z), np.cosh(z), np.expm1(z), np.log1p(z), np.log10(z), x / z, z**-3, 2**z]
    return size(np.array([*half, *rest, *more, np.sign(z), np.angle(z), abs(z)]))


def on_branch_cuts(x, z):
    negative, large = -2 - x**2 + 0j, (2 + x**2).astype(complex)
    roots = np.sqrt(negative) + np.sqrt(-large) + np.sqrt(-1 * large) + np.sqrt(negative.conj())
    angles = np.arcsin(large) + np.arccos(negative) + np.arccosh(negative) + np.arctanh(large)
    return size(roots + angles + np.log(negative) + negative**0.3)


def pythons_own(x, z):
    total = 0
    for k in range(len(x)):
        w = complex(x[k], k / 10) * GAIN
        total += cmath.exp(w / 5) / (1 + w**2) if x[k] > 0 else float(x[k])
    return abs(total) + cmath.phase(total) + total.conjugate().imag


def through_views(x, z):
    w = z.copy()
    part = w.real
    w[2] = 5j * x[0]
    part[3:6] *= x[:3]
    w.imag += x
    w.real = part[::-1] * 2
    return size(w) + part[2]


def carried_real_part(x, z):
    u = x.copy()
    for _ in range(len(x) // 5):
        u = np.fft.ifft(np.fft.fft(u) * z / 2).real
        u[0] = 0
    return size(u)


def in_lists_and_branches(x, z):
    items, field = [], z
    for k in range(len(x)):
        field = field * np.exp(1j * x[k]) if x[k] > 0 else field + z[k]
        if abs(field[k]) > 1:
            items.append(field[k])
    return size(np.array(items)) + size(field)


def transfer_matrices(x, z):
    product = np.eye(2, dtype=complex)
    for phase in z[:6]:
        c, s = np.cos(phase), np.sin(phase)
        product = product @ np.array([[c, 1j * s / x[0]], [1j * s * x[0], c]])
    return abs(product[1, 0] / product[0, 0]) ** 2 + size(np.linalg.det(product + 1))


def linear_algebra(x, z):
    a = MIXING + np.outer(z, x)
    y = np.linalg.solve(a, z)
    small = a[:4, :4]
    return size(y @ a.conj() @ a / 50) + size(np.linalg.inv(small)) + size(np.linalg.det(small) / 9)


def spectra(x, z):
    a = z[:16].reshape(4, 4)
    values, vectors = np.linalg.eigh(a + a.conj().T)
    evolved = (vectors * np.exp(-1j * values)) @ vectors.conj().T
    general = np.linalg.eigvals(x[:16].reshape(4, 4))
    return size(evolved - scipy.linalg.expm(a / 3)) + np.max(general.real) + np.linalg.norm(a, 2)


def transforms(x, z):
    image = np.fft.fft2(z.reshape(4, 5), norm="ortho")
    filtered = np.fft.irfft(np.fft.rfft(x) * z[:11], len(x))
    return size(np.fft.fftshift(image)) + size(filtered) + size(scipy.fft.dct(x))


def reductions(x, z):
    picked = z[np.abs(z) > 1]
    totals = np.zeros(3, complex)
    np.add.at(totals, np.arange(len(z)) % 3, z * x)
    running = np.cumsum(z) + np.cumprod(z / abs(z)) + np.prod(z[:3]) + np.var(z)
    return size(picked) + size(totals) + size(running) + size(np.vdot(z, x)) + size(np.sort(z))


def discarded(x, z):
    w = np.where(x > 0, z, 0)
    return size(np.where(x > 0, np.log(w) / w, 1j))


def _nested(z, depth):
    return z if depth == 0 else 1j + _nested(z * 0.9, depth - 1) / (3 + z)


def recursive(x, z):
    return size(_nested(z[0] * x[1], len(x) // 5))


@dataclasses.dataclass
class Element:
    impedance: complex

    def parallel(self, other):
        return Element(1 / (1 / self.impedance + 1 / other.impedance))


def in_objects(x, z):
    circuit = Element(50.0)
    for k in range(len(x)):
        circuit = circuit.parallel(Element(z[k] * 40 + 100 * x[k] ** 2))
    return abs(circuit.impedance)


def checkpointed(x, z):
    for k in ad.checkpointed(range(len(x))):
        z = z * np.exp(0.1j * x[k] * np.abs(z) ** 2)
    return size(z)


def mapped(x, z):
    return size(ad.vmap(lambda a, b: np.exp(1j * a) * b)(x, z))


PROGRAMS = [
    *(elementary, on_branch_cuts, pythons_own, through_views, carried_real_part, recursive),
    *(in_lists_and_branches, transfer_matrices, linear_algebra, spectra, transforms, reductions),
    *(discarded, in_objects, checkpointed, mapped),
]
