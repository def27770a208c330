"""Image filters and transforms."""

import math

import numpy as np


def picture(random, base, scale):
    """A square of noisy waves with scale times the pixels of one whose side is base."""
    n = 2 * round(base * math.sqrt(scale) / 2)
    rows, columns = np.indices((n, n))
    return 0.5 + 0.25 * np.sin(rows / 7) * np.cos(columns / 5) + random.uniform(-0.1, 0.1, (n, n))


def box_blur(image, radius):
    """The variance of an image after a box filter whose window is cut at the borders."""
    height, width = image.shape
    out = np.empty_like(image)
    for i in range(height):
        for j in range(width):
            top, left = max(i - radius, 0), max(j - radius, 0)
            out[i, j] = image[top : i + radius + 1, left : j + radius + 1].mean()
    return out.var()


def box_blur_inputs(random, scale):
    return picture(random, 130, scale), 2


def sobel(image):
    """The mean strength of the edges found by the Sobel operator."""
    p = np.pad(image, 1, mode="edge")
    gx = p[:-2, 2:] + 2 * p[1:-1, 2:] + p[2:, 2:] - p[:-2, :-2] - 2 * p[1:-1, :-2] - p[2:, :-2]
    gy = p[2:, :-2] + 2 * p[2:, 1:-1] + p[2:, 2:] - p[:-2, :-2] - 2 * p[:-2, 1:-1] - p[:-2, 2:]
    return np.mean(np.sqrt(gx**2 + gy**2 + 1e-6))


def sobel_inputs(random, scale):
    return (picture(random, 230, scale),)


def bilateral(image, sigmas, radius):
    """The mean squared change that a bilateral filter makes."""
    height, width = image.shape
    space, tone = 2 * sigmas[0] ** 2, 2 * sigmas[1] ** 2
    out = image.copy()
    for i in range(radius, height - radius):
        for j in range(radius, width - radius):
            total = norm = 0.0
            for a in range(-radius, radius + 1):
                for b in range(-radius, radius + 1):
                    value = image[i + a, j + b]
                    weight = math.exp(-(a * a + b * b) / space - (value - image[i, j]) ** 2 / tone)
                    total += weight * value
                    norm += weight
            out[i, j] = total / norm
    return np.mean((out - image) ** 2)


def bilateral_inputs(random, scale):
    return picture(random, 54, scale), np.array([1.5, 0.1]), 2


def total_variation(noisy, clean, weight, iterations):
    """The error of total variation denoising by Chambolle's projection."""
    px, py = np.zeros_like(noisy), np.zeros_like(noisy)
    u = noisy
    for _ in range(iterations):
        gx, gy = np.zeros_like(u), np.zeros_like(u)
        gx[:, :-1] = np.diff(u, axis=1)
        gy[:-1] = np.diff(u, axis=0)
        norm = 1 + 0.125 / weight * np.sqrt(gx**2 + gy**2 + 1e-6)
        px = (px + 0.125 * gx) / norm
        py = (py + 0.125 * gy) / norm
        u = noisy + px + py
        u[:, 1:] -= px[:, :-1]
        u[1:] -= py[:-1]
    return np.mean((u - clean) ** 2)


def total_variation_inputs(random, scale):
    clean = picture(random, 64, scale)
    return clean + random.normal(0, 0.1, clean.shape), clean, 0.1, 12


def bilinear_warp(image, flow, target):
    """The error between a target and an image resampled along a flow."""
    height, width = image.shape
    rows, columns = np.meshgrid(np.arange(height), np.arange(width), indexing="ij")
    y = np.clip(rows + flow[0], 0, height - 1.001)
    x = np.clip(columns + flow[1], 0, width - 1.001)
    i, j = np.floor(y).astype(int), np.floor(x).astype(int)
    fy, fx = y - i, x - j
    top = (1 - fx) * image[i, j] + fx * image[i, j + 1]
    bottom = (1 - fx) * image[i + 1, j] + fx * image[i + 1, j + 1]
    return np.mean(((1 - fy) * top + fy * bottom - target) ** 2)


def bilinear_warp_inputs(random, scale):
    image = picture(random, 160, scale)
    return image, random.normal(0, 1.5, (2, *image.shape)), picture(random, 160, scale)


def integral_image(image, size):
    """The mean squared response of a Haar feature, from a summed-area table."""
    height, width = image.shape
    table = np.zeros((height + 1, width + 1))
    for i in range(height):
        running = 0.0
        for j in range(width):
            running += image[i, j]
            table[i + 1, j + 1] = table[i, j + 1] + running
    boxes = table[size:, size:] - table[:-size, size:] - table[size:, :-size]
    boxes += table[:-size, :-size]
    return np.mean((boxes[:, size:] - boxes[:, :-size]) ** 2) / size**4


def integral_image_inputs(random, scale):
    return picture(random, 280, scale), 6


def median_filter(image):
    """The mean square of an image after a 3 by 3 median filter."""
    height, width = image.shape
    out = image.copy()
    for i in range(1, height - 1):
        for j in range(1, width - 1):
            out[i, j] = np.median(image[i - 1 : i + 2, j - 1 : j + 2])
    return np.mean(out**2)


def median_filter_inputs(random, scale):
    return (picture(random, 100, scale),)


def demosaic(raw, colour):
    """The mean squared chroma of a Bayer image after interpolation and colour correction."""
    height, width = raw.shape
    rgb = np.zeros((height, width, 3))
    rgb[0::2, 0::2, 0] = raw[0::2, 0::2]
    rgb[0::2, 1::2, 1] = raw[0::2, 1::2]
    rgb[1::2, 0::2, 1] = raw[1::2, 0::2]
    rgb[1::2, 1::2, 2] = raw[1::2, 1::2]
    out = np.empty((height - 2, width - 2, 3))
    for channel in range(3):
        p = rgb[:, :, channel]
        sides = p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:]
        if channel == 1:
            out[:, :, channel] = p[1:-1, 1:-1] + sides / 4
        else:
            corners = p[:-2, :-2] + p[:-2, 2:] + p[2:, :-2] + p[2:, 2:]
            out[:, :, channel] = p[1:-1, 1:-1] + sides / 2 + corners / 4
    out = out @ colour.T
    return np.mean((out - out.mean(axis=2, keepdims=True)) ** 2)


def demosaic_inputs(random, scale):
    return picture(random, 130, scale), np.eye(3) + random.normal(0, 0.1, (3, 3))


def radon(image, angles):
    """The mean square of a sinogram, with each pixel shared between two detectors."""
    n = len(image)
    middle = (n - 1) / 2
    sinogram = np.zeros((len(angles), 2 * n))
    for a, angle in enumerate(angles):
        c, s = math.cos(angle), math.sin(angle)
        for i in range(n):
            for j in range(n):
                t = (j - middle) * c + (i - middle) * s + n
                k = int(t)
                sinogram[a, k] += (k + 1 - t) * image[i, j]
                sinogram[a, k + 1] += (t - k) * image[i, j]
    return np.mean(sinogram**2)


def radon_inputs(random, scale):
    return picture(random, 52, scale), np.sort(random.uniform(0, np.pi, 24))


def convolution(image, kernel):
    """The mean square of a convolution taken as a sum of shifted images."""
    height = image.shape[0] - kernel.shape[0] + 1
    width = image.shape[1] - kernel.shape[1] + 1
    out = np.zeros((height, width))
    for a in range(kernel.shape[0]):
        for b in range(kernel.shape[1]):
            out += kernel[-1 - a, -1 - b] * image[a : a + height, b : b + width]
    return np.mean(out**2)


def convolution_inputs(random, scale):
    return picture(random, 120, scale), random.normal(size=(7, 7)) / 7


def laplacian_pyramid(image, levels):
    """The weighted detail in the bands of a Laplacian pyramid."""

    def blur(u):
        for axis in (0, 1):
            near = np.roll(u, 1, axis) + np.roll(u, -1, axis)
            far = np.roll(u, 2, axis) + np.roll(u, -2, axis)
            u = (6 * u + 4 * near + far) / 16
        return u

    total = 0.0
    for level in range(levels):
        coarse = blur(image)[::2, ::2]
        expanded = np.zeros_like(image)
        expanded[::2, ::2] = 4 * coarse
        total += 2**level * np.mean((image - blur(expanded)) ** 2)
        image = coarse
    return total


def laplacian_pyramid_inputs(random, scale):
    return picture(random, 144, scale), 4


def seam_carving(image):
    """The mean energy along the cheapest vertical seam."""
    gy, gx = np.gradient(image)
    cost = gx**2 + gy**2
    height, width = cost.shape
    for i in range(1, height):
        for j in range(width):
            cost[i, j] += min(
                cost[i - 1, max(j - 1, 0)], cost[i - 1, j], cost[i - 1, min(j + 1, width - 1)]
            )
    return cost[-1].min() / height


def seam_carving_inputs(random, scale):
    return (picture(random, 250, scale),)


PROGRAMS = {
    "box_blur": (box_blur, box_blur_inputs, (0,)),
    "sobel": (sobel, sobel_inputs, (0,)),
    "bilateral": (bilateral, bilateral_inputs, (0, 1)),
    "total_variation": (total_variation, total_variation_inputs, (0,)),
    "bilinear_warp": (bilinear_warp, bilinear_warp_inputs, (0, 1)),
    "integral_image": (integral_image, integral_image_inputs, (0,)),
    "median_filter": (median_filter, median_filter_inputs, (0,)),
    "demosaic": (demosaic, demosaic_inputs, (0, 1)),
    "radon": (radon, radon_inputs, (0, 1)),
    "convolution": (convolution, convolution_inputs, (0, 1)),
    "laplacian_pyramid": (laplacian_pyramid, laplacian_pyramid_inputs, (0,)),
    "seam_carving": (seam_carving, seam_carving_inputs, (0,)),
}
