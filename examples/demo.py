"""A short tour of c10. It needs no network and no other package."""

import io
import math
import timeit

import c10
from c10 import nn


def heading(text: str) -> None:
    print(f"\n== {text}")


def nanoseconds(statement: str, **names: object) -> float:
    return min(timeit.repeat(statement, globals=names, number=5000, repeat=5)) / 5000 * 1e9


heading("Tensors, with PyTorch's API")
a = c10.arange(12.0).view(3, 4)
print(a.softmax(dim=0) @ a.T)
print(f"a + a takes {nanoseconds('a + a', a=a):.0f} ns")

heading("Gradients of any order")
x = c10.tensor(math.pi / 3, requires_grad=True)
y = x.sin()
for order in range(1, 4):
    (y,) = c10.autograd.grad(y, x, create_graph=True)
    print(f"derivative {order} of sin at pi/3: {y.item():+.4f}")

heading("Training: telling two spirals apart")
c10.manual_seed(0)
labels = c10.arange(600) % 2
radius = c10.rand(600) * 0.9 + 0.1
angle = 9 * radius + math.pi * labels + 0.2 * c10.randn(600)
points = c10.stack([angle.cos(), angle.sin()], dim=1) * radius[:, None]
model = nn.Sequential(nn.Linear(2, 48), nn.Tanh(), nn.Linear(48, 48), nn.Tanh(), nn.Linear(48, 2))
optimizer = c10.optim.Adam(model.parameters(), lr=0.02)
for step in range(401):
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(points[:400]), labels[:400])
    loss.backward()
    optimizer.step()
    if step % 100 == 0:
        right = model(points[400:]).argmax(dim=1) == labels[400:]
        print(
            f"step {step:3}: loss {loss.item():.3f}, "
            f"held out {right.float().mean().item():.0%} right"
        )

heading("Saving, in PyTorch's format")
file = io.BytesIO()
c10.save(model.state_dict(), file)
print(f"{file.tell()} bytes: {', '.join(c10.load(io.BytesIO(file.getvalue())))}")

heading("Tracing: a plan in place of the Python")


def swing(angle: c10.Tensor, speed: c10.Tensor) -> c10.Tensor:
    for _ in range(20):
        speed = speed - 0.05 * (angle.sin() + 0.1 * speed)
        angle = angle + 0.05 * speed
    return angle


start = c10.tensor([0.5, 1.0, 2.0]), c10.zeros(3)
for name, function in ("eager", swing), ("traced", c10.jit.trace(swing, start)):
    took = nanoseconds("function(*start)", function=function, start=start) / 1000
    print(f"{name:6} {function(*start)} in {took:.1f} us")

heading("A buffer that grows in place")
log = c10.empty(0, 3)
for row in range(1000):
    log.extend_(1)[row] = row
print(f"{tuple(log.shape)} in a block of {log.capacity()} bytes")
