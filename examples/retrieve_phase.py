"""Optics: find the aberration of a lens from the intensities in a few planes round its focus."""

import importlib.util

import numpy as np
from scipy.optimize import minimize

import ad_compiler as ad

DEFOCUS = np.array([-4.0, 0.0, 4.0])  # in radians at the rim


class Telescope:
    def __init__(self, side):
        y, x = np.mgrid[-2 : 2 : side * 1j, -2 : 2 : side * 1j]
        self.radius, self.angle = np.hypot(x, y), np.arctan2(y, x)
        self.aperture = self.radius < 1
        self.planes = self.aperture * np.exp(1j * DEFOCUS[:, None, None] * self.radius**2)

    def aberration(self):
        """Astigmatism, coma and trefoil."""
        r, angle = self.radius, self.angle
        coma = (3 * r**3 - 2 * r) * np.sin(angle)
        return self.aperture * (
            r**2 * np.cos(2 * angle) + 0.7 * coma + r**3 * np.cos(3 * angle) / 2
        )

    def amplitudes(self, phase):
        return np.abs(np.fft.fft2(self.planes * np.exp(1j * phase), norm="ortho"))

    def misfit(self, phase, measured):
        return np.sum((self.amplitudes(phase.reshape(self.aperture.shape)) - measured) ** 2)


def retrieve(side=128):
    """The true phase and the one that was found, each less its mean, and the image in focus."""
    telescope = Telescope(side)
    truth, inside = telescope.aberration(), telescope.aperture
    measured = telescope.amplitudes(truth)
    with_gradient = ad.value_and_grad(telescope.misfit)
    fit = minimize(with_gradient, np.zeros(side * side), (measured,), "L-BFGS-B", jac=True)
    phases = (truth, fit.x.reshape(side, side))
    truth, found = (np.where(inside, phase - phase[inside].mean(), np.nan) for phase in phases)
    print(f"{inside.sum():,} unknown phases, {fit.nfev} gradients")
    print(f"error: {np.nanstd(truth):.4f} -> {np.nanstd(found - truth):.4f} radians")
    return truth, found, np.fft.fftshift(measured[1])


def draw(truth, found, image, path="phase.png"):
    from matplotlib.figure import Figure

    figure, side = Figure(figsize=(10, 3.2), layout="constrained"), len(image)
    pupil, focus = (slice(side // 2 - half, side // 2 + half) for half in (side // 4, side // 10))
    pictures = {
        "Amplitude in focus": image[focus, focus],
        "True phase": truth[pupil, pupil],
        "Retrieved phase": found[pupil, pupil],
    }
    for axes, (title, picture) in zip(figure.subplots(1, 3), pictures.items(), strict=True):
        figure.colorbar(axes.imshow(picture))
        axes.set(title=title, xticks=[], yticks=[])
    figure.savefig(path)
    print(f"wrote {path}")


if __name__ == "__main__":
    result = retrieve()
    if importlib.util.find_spec("matplotlib"):
        draw(*result)
