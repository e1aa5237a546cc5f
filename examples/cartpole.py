"""Train a cart-pole controller through its physics, plot it, export it and run it from C."""

import argparse
import math
import os
import subprocess
from pathlib import Path

from matplotlib.figure import Figure

import c10
from c10 import Tensor, nn

# The same constants are in cartpole.c, which has a simulator of its own.
GRAVITY, CART, POLE, HALF_LENGTH, MAX_FORCE, DT = 9.8, 1.0, 0.1, 0.5, 15.0, 0.02
SPREAD = c10.tensor([1.0, 0.5, 0.4, 0.5])  # of the starts: position, speed, angle and spin
WEIGHTS = c10.tensor([1.0, 0.1, 5.0, 0.1])  # of their squares in the cost
HORIZON = 100


def advance(state: Tensor, force: Tensor) -> Tensor:
    """One step of semi-implicit Euler, for a batch of carts."""
    position, speed, angle, spin = state.unbind(-1)
    sin, cos = angle.sin(), angle.cos()
    push = (force + POLE * HALF_LENGTH * spin * spin * sin) / (CART + POLE)
    inertia = HALF_LENGTH * (4 / 3 - POLE * cos * cos / (CART + POLE))
    turning = (GRAVITY * sin - cos * push) / inertia
    speed = speed + DT * (push - POLE * HALF_LENGTH * turning * cos / (CART + POLE))
    spin = spin + DT * turning
    return c10.stack([position + DT * speed, speed, angle + DT * spin, spin], -1)


class Controller(nn.Module):
    """The force on the cart, in newtons, for each state."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 16, False), nn.Tanh(), nn.Linear(16, 1, False))

    def forward(self, state: Tensor) -> Tensor:
        return MAX_FORCE * self.layers(state / SPREAD).squeeze(-1).tanh()


def simulate(controller: Controller, state: Tensor, steps: int) -> Tensor:
    states = [state]
    for _ in range(steps):
        states.append(advance(states[-1], controller(states[-1])))
    return c10.stack(states)


def train(controller: Controller, steps: int) -> list[float]:
    optimizer = c10.optim.Adam(controller.parameters(), lr=0.01)

    @c10.jit.trace
    def step() -> Tensor:
        optimizer.zero_grad()
        states = simulate(controller, (2 * c10.rand(32, 4) - 1) * SPREAD, HORIZON)
        # The logarithm keeps a fallen pole from drowning out the rest of the batch.
        cost = (states.square() * WEIGHTS).sum(-1).log1p().mean()
        cost.backward()
        nn.utils.clip_grad_norm_(controller.parameters(), 1.0)
        optimizer.step()
        return cost.detach()

    return [step().item() for _ in range(steps)]


def plot(costs: list[float], states: Tensor, path: Path) -> None:
    figure = Figure(figsize=(10, 3), layout="constrained")
    training, pole, cart = figure.subplots(1, 3)
    training.plot(costs)
    training.set(xlabel="training step", ylabel="cost", ylim=(0, None))
    seconds = (c10.arange(len(states)) * DT).tolist()
    pole.plot(seconds, (states[..., 2] * 180 / math.pi).tolist())
    pole.set(xlabel="time (s)", ylabel="pole's angle (degrees)")
    cart.plot(seconds, states[..., 0].tolist())
    cart.set(xlabel="time (s)", ylabel="cart's position (m)")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200, help="of training (default: 200)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--folder", type=Path, default="build/cartpole", help="for the plot, the C and the program"
    )
    options = parser.parse_args()
    c10.manual_seed(options.seed)
    folder, controller = options.folder.resolve(), Controller()
    costs = train(controller, options.steps)

    _, source = c10.export.to_c(controller, c10.zeros(4), folder, "controller")
    with c10.no_grad():
        states = simulate(controller, (2 * c10.rand(8, 4) - 1) * SPREAD, 300)
    plot(costs, states, folder / "cartpole.png")
    print(f"Wrote cartpole.png, controller.h and controller.c in {folder}", flush=True)

    compiler = [*os.environ.get("CC", "cc").split(), "-std=c99", "-O2", "-I", folder]
    sources, program = [Path(__file__).with_suffix(".c"), source], folder / "cartpole"
    subprocess.run([*compiler, *sources, "-o", program, "-lm"], check=True)
    if status := subprocess.run([program]).returncode:
        raise SystemExit(status)


if __name__ == "__main__":
    main()
