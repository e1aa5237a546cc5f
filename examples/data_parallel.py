"""Train one model data-parallel on a Dask cluster: `data_parallel.py [SCHEDULER_ADDRESS]`.

Each worker keeps a shard of the data. At every step it gets the weights and returns its gradients,
and the client averages them and updates. Dask pickles with protocol 5, so tensors travel as
out-of-band buffers and are never copied into the pickle. Needs `pip install distributed`.
"""

import argparse
from collections.abc import Callable

from distributed import Client

import c10
from c10 import nn

State = dict[str, c10.Tensor]
Shard = tuple[c10.Tensor, c10.Tensor]


def make_model() -> nn.Module:
    return nn.Sequential(nn.Linear(32, 256), nn.GELU(), nn.Linear(256, 1))


def make_shards(count: int) -> list[Shard]:
    generator = c10.Generator().manual_seed(1)
    inputs = c10.randn(512 * count, 32, generator=generator)
    targets = inputs[:, :3].prod(dim=1, keepdim=True).tanh()
    return list(zip(inputs.chunk(count), targets.chunk(count), strict=True))


def loss_and_gradients(weights: State, shard: Shard) -> tuple[float, State]:
    model = make_model()
    model.load_state_dict(weights)
    loss = nn.functional.mse_loss(model(shard[0]), shard[1])
    loss.backward()
    return loss.item(), {name: weight.grad for name, weight in model.named_parameters()}


def train(each_shard: Callable[[State], list[tuple[float, State]]], steps: int) -> list[float]:
    """The loss at each step. `each_shard(weights)` gives every shard's loss and gradients."""
    c10.manual_seed(0)
    model = make_model()
    optimizer = c10.optim.Adam(model.parameters(), lr=0.01)
    losses = []
    for _ in range(steps):
        results = each_shard(model.state_dict())
        for name, weight in model.named_parameters():
            weight.grad = c10.stack([gradients[name] for _, gradients in results]).mean(dim=0)
        optimizer.step()
        losses.append(sum(loss for loss, _ in results) / len(results))
    return losses


def train_on_cluster(client: Client, shards: list[Shard], steps: int) -> list[float]:
    placed = client.scatter(shards, hash=False)

    def each_shard(weights: State) -> list[tuple[float, State]]:
        (sent,) = client.scatter([weights], broadcast=True, hash=False)
        return client.gather([client.submit(loss_and_gradients, sent, shard) for shard in placed])

    return train(each_shard, steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scheduler", nargs="?", help="by default, two workers on this machine")
    parser.add_argument("--steps", type=int, default=50)
    options = parser.parse_args()
    local = {
        "host": "127.0.0.1",
        "n_workers": 2,
        "threads_per_worker": 1,
        "dashboard_address": None,
    }
    with Client(options.scheduler) if options.scheduler else Client(**local) as client:
        losses = train_on_cluster(client, make_shards(len(client.nthreads())), options.steps)
    for step, loss in enumerate(losses):
        print(f"step {step}: loss {loss:.6f}")


if __name__ == "__main__":
    main()
