"""Models with the shapes of well-known ones, on the API that c10 and PyTorch share."""

from types import SimpleNamespace

import numpy as np


def define(library):
    """The model classes, for one library."""
    nn, F = library.nn, library.nn.functional

    class Attention(nn.Module):
        def __init__(self, width, heads, causal):
            super().__init__()
            self.heads, self.causal = heads, causal
            self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))

        def forward(self, x, past=None):
            query, key, value = (
                part(x).view(*x.shape[:2], self.heads, -1).transpose(1, 2)
                for part in (self.query, self.key, self.value)
            )
            if past is not None:
                key, value = library.cat([past[0], key], 2), library.cat([past[1], value], 2)
            causal = self.causal and past is None
            mixed = F.scaled_dot_product_attention(query, key, value, is_causal=causal)
            return self.out(mixed.transpose(1, 2).reshape(x.shape))

    class Block(nn.Module):
        def __init__(self, width, heads, causal):
            super().__init__()
            self.attention = Attention(width, heads, causal)
            self.norms = nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width)])
            self.mlp = nn.Sequential(
                nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
            )

        def forward(self, x, past=None):
            x = x + self.attention(self.norms[0](x), past)
            return x + self.mlp(self.norms[1](x))

    class Transformer(nn.Module):
        """With `causal`, a language model; else an encoder that averages its outputs."""

        def __init__(self, words, width, heads, layers, causal):
            super().__init__()
            self.table, self.norm = nn.Embedding(words, width), nn.LayerNorm(width)
            self.blocks = nn.ModuleList([Block(width, heads, causal) for _ in range(layers)])
            self.head = nn.Linear(width, words, bias=False) if causal else None

        def forward(self, ids, past=None):
            x = self.table(ids)
            for index, block in enumerate(self.blocks):
                x = block(x, None if past is None else past[index])
            return self.norm(x).mean(1) if self.head is None else self.head(self.norm(x))

    def convolution(inputs, outputs, size, stride):
        convolve = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        return nn.Sequential(convolve, nn.BatchNorm2d(outputs))

    class Residual(nn.Module):
        def __init__(self, inputs, outputs):
            super().__init__()
            stride = outputs // inputs
            self.first = convolution(inputs, outputs, 3, stride)
            self.second = convolution(outputs, outputs, 3, 1)
            self.skip = nn.Identity() if stride == 1 else convolution(inputs, outputs, 1, stride)

        def forward(self, x):
            return (self.second(self.first(x).relu_()) + self.skip(x)).relu_()

    def resnet18():
        widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
        return nn.Sequential(
            convolution(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1),
            *map(Residual, widths[:-1], widths[1:]),
            nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000),
        )  # fmt: skip

    return SimpleNamespace(
        minilm=lambda: Transformer(30522, 384, 12, 6, False),
        distilgpt2=lambda: Transformer(50257, 768, 12, 6, True),
        small_gpt=lambda: Transformer(65, 384, 6, 6, True),
        resnet18=resnet18,
        policy=lambda: nn.Sequential(
            nn.Linear(17, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 6)
        ),
    )


def build(library, name, seed):
    """A model whose weights are the same in every library."""
    model, random = getattr(define(library), name)(), np.random.default_rng(seed)
    with library.no_grad():
        for weight in model.parameters():
            if weight.ndim > 1:
                values = random.standard_normal(tuple(weight.shape), np.float32)
                weight.copy_(library.from_numpy(values) / weight[0].numel() ** 0.5)
            elif weight.min() < weight.max():
                weight.zero_()
    return model
