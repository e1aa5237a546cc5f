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

    class Encoder(nn.Module):
        """Blocks over the positions of what a convolutional `stem` gives."""

        def __init__(self, stem, width, heads, layers):
            super().__init__()
            self.stem, self.norm = stem, nn.LayerNorm(width)
            self.blocks = nn.Sequential(*[Block(width, heads, False) for _ in range(layers)])

        def forward(self, x):
            return self.norm(self.blocks(self.stem(x).flatten(2).transpose(1, 2)))

    def convolution(inputs, outputs, size, stride=1, groups=1):
        convolve = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
        return nn.Sequential(convolve, nn.BatchNorm2d(outputs))

    class Residual(nn.Module):
        def __init__(self, *layers, skip=None):
            super().__init__()
            self.branch, self.skip = nn.Sequential(*layers), skip or nn.Identity()

        def forward(self, x):
            return self.branch(x) + self.skip(x)

    def classifier(width):
        return nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 1000)

    def resnet(counts, expansion):
        relu, inputs = nn.ReLU(inplace=True), 64
        layers = [convolution(3, 64, 7, 2), relu, nn.MaxPool2d(3, 2, 1)]
        for width, count in zip((64, 128, 256, 512), counts, strict=True):
            for index in range(count):
                outputs, stride = width * expansion, 2 if width > 64 and index == 0 else 1
                if expansion == 1:
                    first = convolution(inputs, width, 3, stride)
                    branch = first, relu, convolution(width, width, 3)
                else:
                    branch = (
                        convolution(inputs, width, 1), relu, convolution(width, width, 3, stride),
                        relu, convolution(width, outputs, 1),
                    )  # fmt: skip
                skip = None if inputs == outputs else convolution(inputs, outputs, 1, stride)
                layers += Residual(*branch, skip=skip), relu
                inputs = outputs
        return nn.Sequential(*layers, *classifier(inputs))

    def mobilenet_v2():
        relu, inputs = nn.ReLU6(inplace=True), 16
        layers = [convolution(3, 32, 3, 2), relu, convolution(32, 32, 3, 1, 32), relu]
        layers.append(convolution(32, 16, 1))
        stages = (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
        for outputs, count, stride in stages:
            for index in range(count):
                wide = 6 * inputs
                depthwise = convolution(wide, wide, 3, 1 if index else stride, wide)
                branch = convolution(inputs, wide, 1), relu, depthwise, relu
                branch += (convolution(wide, outputs, 1),)
                layers += [Residual(*branch)] if index else branch
                inputs = outputs
        return nn.Sequential(*layers, convolution(inputs, 1280, 1), relu, *classifier(1280))

    models = SimpleNamespace(
        t5_encoder=lambda: Transformer(32128, 512, 8, 6, False),
        vit=lambda: Encoder(models.vit_patches(), 768, 12, 12),
        whisper_encoder=lambda: Encoder(models.whisper_stem(), 384, 6, 4),
        minilm=lambda: Transformer(30522, 384, 12, 6, False),
        distilgpt2=lambda: Transformer(50257, 768, 12, 6, True),
        small_gpt=lambda: Transformer(65, 384, 6, 6, True),
        resnet18=lambda: resnet((2, 2, 2, 2), 1),
        resnet50=lambda: resnet((3, 4, 6, 3), 4),
        mobilenet_v2=mobilenet_v2,
        vit_patches=lambda: nn.Conv2d(3, 768, 16, 16),
        whisper_stem=lambda: nn.Sequential(
            nn.Conv1d(80, 384, 3, 1, 1), nn.GELU(), nn.Conv1d(384, 384, 3, 2, 1), nn.GELU()
        ),
        policy=lambda: nn.Sequential(
            nn.Linear(17, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 6)
        ),
    )
    return models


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
