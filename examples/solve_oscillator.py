"""A physics-informed network: it learns a damped oscillation from its differential equation.

The loss holds the network's first and second derivatives by time. Those, the gradient of the loss
by the weights and the update are one native call.
"""

import numpy as np

import ad_compiler as ad
from ad_compiler import Tensor, nn

DAMPING, STIFFNESS, STEPS = 0.5, 9.0, 4000

ad.set_seed(0)
net = nn.SequentialCell(nn.Dense(1, 32), nn.Tanh(), nn.Dense(32, 32), nn.Tanh(), nn.Dense(32, 1))
rates = nn.cosine_decay_lr(1e-5, 1e-2, STEPS, 1, STEPS)
optimizer = nn.Adam(net.trainable_params(), rates)


def position(t):
    """Starts at 1 and at rest, whatever the weights are."""
    return 1 + t * t * net(t)


# Each row depends on its own time alone, so the gradient of the sum is each row's derivative.
velocity = ad.grad(position)
acceleration = ad.grad(velocity)


def residual(t):
    force = acceleration(t) + 2 * DAMPING * velocity(t) + STIFFNESS * position(t)
    return (force**2).mean()


@ad.compile
def step(t):
    loss, gradients = ad.value_and_grad(residual, None, optimizer.parameters)(t)
    optimizer(gradients)
    return loss


def exact(t):
    frequency = np.sqrt(STIFFNESS - DAMPING**2)
    wave = np.cos(frequency * t) + DAMPING / frequency * np.sin(frequency * t)
    return np.exp(-DAMPING * t) * wave


def main():
    times = np.linspace(0, 3, 64, dtype=np.float32)[:, None]
    t = Tensor(times)
    for number in range(1, STEPS + 1):
        loss = step(t)
        if number % 1000 == 0:
            print(f"step {number}: mean squared residual {loss:.1e}")
    error = np.abs(position(t).asnumpy() - exact(times)).max()
    print(f"largest error against the exact solution: {error:.1e}")
    return error


if __name__ == "__main__":
    main()
