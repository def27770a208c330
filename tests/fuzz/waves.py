"""A dialect of complex numbers: a `wave` is a vector of n of them, and a `phasor` is one."""

from fuzz.dialects import Dialect

WAVES = Dialect(
    header="""
import cmath
def bounded(z):
    return z / (1 + abs(z))
def turned(z, angle):
    return z * np.exp(1j * angle)
""",
    leaves={
        "wave": ["{$wave}", "{$wave}", "np.exp(1j * {n})", "({n} + 1j * {n})"],
        "phasor": [
            *["{$phasor}", "{$wave}[{$wave}.size // 2]", "(0.3 - 0.8j)"],
            *["cmath.rect(2 + np.sin({scalar}), {scalar})", "complex({scalar}, {scalar})"],
        ],
    },
    compounds={
        "wave": [
            *["({wave} * {wave})", "({wave} - {n})", "({phasor} * {wave})", "({wave} ** 2)"],
            *["({wave} / (2 + bounded({wave})))", "np.conj({wave})", "{wave}[::-1]"],
            *["turned({wave}, {n})", "bounded({wave} + 3)", "np.exp(bounded({wave} + 3))"],
            *["np.sqrt(2 + bounded({wave} + 3))", "np.log(2j + np.sin(bounded({wave} + 3)))"],
            *["np.sqrt(-2 - np.sin({n}) + 0j)", "np.arcsin((2 + np.sin({n})).astype(complex))"],
            *["np.tanh(bounded({wave} + 3))", "np.where({n} > 0, {wave}, {phasor})"],
            *["np.fft.fft({wave})", "np.fft.ifft({wave}, norm='ortho')", "np.fft.fftshift({wave})"],
            *["np.cumsum({wave})", "{wave}[index]", "np.roll({wave}, 1)"],
            *["({nm} @ ({wave} @ {nm}))", "np.array([z * z for z in {wave}])"],
            "np.linalg.solve(np.outer(bounded({wave} + 3), np.ones(n)) + 2*n * np.eye(n), {wave})",
        ],
        "phasor": [
            *["np.sum({wave})", "np.vdot({wave}, {wave})", "np.mean({wave})", "({wave} @ {n})"],
            *["({phasor} * {phasor})", "({phasor} + {scalar})", "{phasor}.conjugate()"],
            *["cmath.exp(bounded({phasor} + 3))", "({phasor} if {scalar} > 0 else {scalar})"],
        ],
        "n": [
            *["{wave}.real.copy()", "np.imag({wave}).copy()", "np.abs({wave}) ** 2"],
            *["np.abs(bounded({wave} + 3) + 2)", "np.angle(bounded({wave} + 3) + 2)"],
            "np.fft.irfft(np.fft.rfft({n}) * {phasor}, n)",
        ],
        "scalar": ["{phasor}.real", "np.imag({phasor})", "np.var({wave})"],
    },
    statements=[
        *["z_: wave = {wave} * 1"] * 3,
        "c_: phasor = {phasor}\nr_: scalar = c_.imag - c_.real",
        "r_: n = {wave}.imag + {wave}.real",
        """
z_: wave = {wave} * 1
part_ = z_.real
| part_ = z_.imag
| part_ = z_[::-1].imag
part_[0] = {scalar}
| part_ *= {n}
| z_[-1] = {phasor}
| z_.imag = {n}
| z_[index] += {wave}
...
r_: n = part_ * z_.real + z_.imag
""",
        """
c_: phasor = 0
| c_: phasor = {phasor}
for row_ in range(n):
    c_ += {wave}[row_]
    | c_ = bounded(c_ + 3) * {wave}[row_]
    ? if c_.real > 1: break
r_: scalar = c_.real + 2 * c_.imag
""",
        """
z_: wave = {wave} * 1
for row_ in range(k + 1):
    z_ = bounded({wave} + 3)
    | z_[:] = np.fft.ifft(np.fft.fft(bounded(z_ + 3)) * bounded({wave} + 3))
    | z_[row_ % n] *= bounded({phasor} + 3)
    ...
r_: n = z_.real - 2 * z_.imag
""",
    ],
)
