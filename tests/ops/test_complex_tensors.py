import numpy as np
import pytest

import ad_compiler as ad
from ad_compiler import Tensor, ops

_random = np.random.default_rng(0)
A, B = _random.standard_normal((2, 3, 4)).astype(np.float32)
Z = A + 1j * B


def assert_close(found, expected):
    for tensor, array in zip(found, expected, strict=True):
        np.testing.assert_allclose(tensor.asnumpy(), array, 1e-5, 1e-5, strict=True)


def test_parts(mode):
    def parts(a, b):
        z = ops.complex(a, b)
        assert z.is_complex() and not ops.is_complex(a)
        functions = ops.real(z), ops.imag(z), ops.conj(z), ops.angle(z), ops.polar(a, b)
        operators = ops.Real()(z), ops.Imag()(z), ops.Conj()(z), ops.Angle()(z), ops.Polar()(a, b)
        methods = z.real(), z.imag(), z.conj(), z.angle()
        return (
            *functions,
            *operators,
            *methods,
            ops.Complex()(a, b),
            z.abs(),
            z * 2j,
            z.norm(),
            z.var(),
        )

    expected = [A, B, Z.conj(), np.angle(Z), A * np.exp(1j * B)]
    others = Z, abs(Z), Z * 2j, np.linalg.norm(Z), Z.var()
    assert_close(mode(parts)(Tensor(A), Tensor(B)), [*expected, *expected, *expected[:4], *others])


def test_transforms(mode):
    def spectra(ops, a, z):
        along_one = ops.fft(z, 5, 0), ops.ifft(z), ops.rfft(a, norm="ortho"), ops.irfft(z)
        along_two = ops.fft2(z), ops.ifft2(z), ops.rfft2(a), ops.irfft2(z)
        along_all = ops.fftn(z), ops.ifftn(z), ops.rfftn(a), ops.irfftn(z)
        return *along_one, *along_two, *along_all, ops.fftshift(z), ops.ifftshift(z, 0)

    assert_close(mode(spectra)(ops, Tensor(A), Tensor(Z)), spectra(np.fft, A, Z))


def test_a_python_complex_is_of_single_precision():
    assert Tensor([1j]).dtype == (Tensor([1.0]) * 1j).dtype == ad.complex64


@pytest.mark.parametrize("function", [ops.relu, ops.softmax, ops.floor, ops.erfinv, ops.sigmoid])
def test_what_needs_real_numbers_says_so(function, mode):
    with pytest.raises(TypeError, match=r"complex|real"):
        mode(lambda z: function(z))(Tensor(Z))
