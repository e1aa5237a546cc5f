"""Run a long loop, and fail if the memory of the process keeps growing. For Linux.

    python -m benchmarks.soak training --minutes 10
    python -m benchmarks.soak decoding

The models are small, so that a leak of a few bytes a call adds up.
"""

import argparse
import itertools
import mmap
import random
import sys
import time
from pathlib import Path

import c10
from c10 import nn
from c10.nn import functional as F

WORDS, WIDTH, HEADS = 200, 64, 4
ALLOWED_MB = 2  # of growth in the second half, by when every shape has been seen


def training():
    """Traced steps with dropout, clipping and a schedule, on batches of three sizes."""
    layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 2 * WIDTH, batch_first=True)
    model = nn.Sequential(nn.Embedding(WORDS, WIDTH), layer, nn.Linear(WIDTH, WORDS))
    optimizer = c10.optim.AdamW(model.parameters())
    schedule = c10.optim.lr_scheduler.CosineAnnealingLR(optimizer, 1000)

    @c10.jit.trace
    def step(ids):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(ids).flatten(0, 1), ids.flatten())
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.detach()

    for batch in itertools.cycle((2, 3, 5)):
        yield step(c10.randint(WORDS, (batch, 8))).item()
        schedule.step()


def decoding():
    """Sampled tokens from a traced model whose cache grows, in texts of up to 100 tokens."""
    table, mix = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, 3 * WIDTH)
    head = nn.Linear(WIDTH, WORDS)

    @c10.jit.trace
    def step(token, keys, values):
        query, key, value = mix(table(token)).view(1, 3 * HEADS, 1, -1).chunk(3, 1)
        keys, values = c10.cat([keys, key], 2), c10.cat([values, value], 2)
        logits = head(F.scaled_dot_product_attention(query, keys, values).flatten(1))
        return logits.softmax(-1), keys, values

    with c10.no_grad():
        while True:
            token = c10.zeros(1, 1, dtype=c10.int64)
            keys = values = c10.zeros(1, HEADS, 1, WIDTH // HEADS)
            for _ in range(random.randint(1, 100)):
                chances, keys, values = step(token, keys, values)
                token = c10.multinomial(chances, 1)
                yield token.item()


def resident_mb():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 1e6


def main():
    loops = {"training": training, "decoding": decoding}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("loop", choices=loops)
    parser.add_argument("--minutes", type=float, default=10)
    options = parser.parse_args()
    steps, count, sizes = loops[options.loop](), 0, []
    for _ in range(10):
        end = time.monotonic() + options.minutes * 6
        while time.monotonic() < end:
            next(steps)
            count += 1
        sizes.append(resident_mb())
        print(f"{count:>12,} steps {sizes[-1]:8.1f} MB", flush=True)
    if (growth := sizes[-1] - sizes[4]) > ALLOWED_MB:
        sys.exit(f"soak: memory grew by {growth:.1f} MB in the second half")


if __name__ == "__main__":
    main()
