"""Train a classifier on scikit-learn's 8x8 digits, and plot how it went."""

import argparse

from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from tqdm import trange

import c10
from c10 import nn
from c10.utils.data import DataLoader, TensorDataset


def load(device: str) -> tuple[TensorDataset, TensorDataset]:
    """The images for training, and a random fifth held out."""
    pixels, digits = load_digits(return_X_y=True)
    images = c10.tensor(pixels / 16, dtype=c10.float32).view(-1, 1, 8, 8)
    labels = c10.tensor(digits, dtype=c10.int64)
    held_out, training = c10.randperm(len(labels)).tensor_split([len(labels) // 5])
    return (
        TensorDataset(images[training].to(device), labels[training].to(device)),
        TensorDataset(images[held_out].to(device), labels[held_out].to(device)),
    )


def build_model() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(16 * 4 * 4, 64),
        nn.ReLU(),
        nn.Linear(64, 10),
    )


def train_epoch(model: nn.Module, loader: DataLoader, optimizer: c10.optim.Optimizer) -> float:
    """Returns the mean loss."""
    model.train()
    total = 0.0
    for images, labels in loader:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        total += loss.item() * len(labels)
    return total / len(loader.dataset)


@c10.no_grad()
def accuracy(model: nn.Module, dataset: TensorDataset) -> float:
    images, labels = dataset.tensors
    return (model.eval()(images).argmax(1) == labels).float().mean().item()


def plot(losses: list[float], accuracies: list[float], path: str) -> None:
    figure = Figure(figsize=(8, 3), layout="constrained")
    left, right = figure.subplots(1, 2)
    epochs = range(1, len(losses) + 1)
    left.semilogy(epochs, losses)
    left.set(xlabel="epoch", ylabel="training loss")
    right.plot(epochs, [100 * share for share in accuracies])
    right.set(xlabel="epoch", ylabel="held-out accuracy (%)")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="the backend to train on (default: cpu)")
    parser.add_argument("--epochs", type=int, default=20, help="passes over the data (default: 20)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", default="digits.png", help="the figure (default: digits.png)")
    options = parser.parse_args()
    if options.epochs < 1:
        parser.error("--epochs must be 1 or more")

    c10.manual_seed(options.seed)
    training, held_out = load(options.device)
    loader: DataLoader = DataLoader(training, batch_size=32, shuffle=True)
    model = build_model().to(options.device)
    optimizer = c10.optim.AdamW(model.parameters(), lr=5e-3)
    schedule = c10.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.epochs)

    losses, accuracies = [], []
    for _ in (progress := trange(options.epochs, unit="epoch")):
        losses.append(train_epoch(model, loader, optimizer))
        accuracies.append(accuracy(model, held_out))
        schedule.step()
        progress.set_postfix(loss=f"{losses[-1]:.4f}", accuracy=f"{accuracies[-1]:.1%}")
    plot(losses, accuracies, options.plot)
    print(f"{accuracies[-1]:.1%} of {len(held_out)} held-out images are right")
    print(f"Wrote {options.plot}")


if __name__ == "__main__":
    main()
