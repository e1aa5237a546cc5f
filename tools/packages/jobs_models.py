"""Language, vision and diffusion models, and the tools that train and inspect them."""

import torch
from common import fit, mlp
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def _loader(rows=64, batch=16):
    x = torch.randn(rows, 4)
    return DataLoader(TensorDataset(x, (x[:, 0] > x[:, 1]).long()), batch, shuffle=True)


def transformers():
    """Four architectures: save, load, sample, train"""
    import transformers as hf

    ids = torch.randint(50, (2, 6))
    sizes = dict(vocab_size=50, hidden_size=16, intermediate_size=32, num_hidden_layers=2)
    for kind in "llama", "mixtral", "gemma2", "mamba":
        config = hf.AutoConfig.for_model(
            kind, num_attention_heads=2, num_key_value_heads=1, **sizes
        )
        hf.AutoModelForCausalLM.from_config(config).save_pretrained(kind)
        model = hf.AutoModelForCausalLM.from_pretrained(kind)
        yield model.generate(ids, max_new_tokens=4, do_sample=True)
        model.train().gradient_checkpointing_enable()
        yield fit(model.parameters(), lambda model=model: model(ids, labels=ids).loss, 2)


def sentence_transformers():
    """Embed; save and load a reranker"""
    from sentence_transformers import CrossEncoder, SentenceTransformer

    texts = ["The tide is coming in.", "Interest rates rose again.", "Waves reach the dunes."]
    CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2").save("saved")
    scores = CrossEncoder("saved").predict([("the sea", text) for text in texts])
    return scores, SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2").encode(texts)


def peft():
    """Train and merge DoRA and IA3"""
    from peft import IA3Config, LoraConfig, get_peft_model

    x = torch.randn(8, 4)
    lora = LoraConfig(r=2, target_modules=["0", "2"], use_dora=True)
    for config in lora, IA3Config(target_modules=["0", "2"], feedforward_modules=["2"]):
        model = get_peft_model(mlp(4, 8, 4), config)
        yield fit(model.parameters(), lambda model=model: (model(x) - x).square().mean())
        yield model.merge_and_unload()(x)


def diffusers():
    """Train a UNet, save, load, three samplers"""
    import diffusers as d

    unet = d.UNet2DModel(
        8, 1, 1, layers_per_block=1, block_out_channels=(8, 16), norm_num_groups=4,
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
    )  # fmt: skip
    images, schedule = torch.rand(4, 1, 8, 8), d.DDPMScheduler(100)

    def loss():
        noise, times = torch.randn_like(images), torch.randint(100, (4,))
        return (
            (unet(schedule.add_noise(images, noise, times), times).sample - noise).square().mean()
        )

    yield fit(unet.parameters(), loss, 3, torch.optim.SGD)
    d.DDPMPipeline(unet, schedule).save_pretrained("saved")
    pipeline = d.DiffusionPipeline.from_pretrained("saved")
    for kind in d.DDIMScheduler, d.DPMSolverMultistepScheduler, d.UniPCMultistepScheduler:
        pipeline.scheduler = kind.from_config(schedule.config)
        sample = torch.randn(1, 1, 8, 8)
        pipeline.scheduler.set_timesteps(4)
        for time in pipeline.scheduler.timesteps:
            noise = pipeline.unet(sample, time).sample
            sample = pipeline.scheduler.step(noise, time, sample).prev_sample
        yield sample


def torchvision():
    """Transforms with boxes, a MobileNet"""
    from torchvision import models, ops, tv_tensors
    from torchvision.transforms import v2

    image = tv_tensors.Image(torch.randint(256, (3, 48, 48), dtype=torch.uint8))
    boxes = tv_tensors.BoundingBoxes([[5, 5, 30, 40]], format="XYXY", canvas_size=(48, 48))
    steps = v2.ToDtype(torch.float32, True), v2.RandomResizedCrop(32), v2.ColorJitter(0.3, 0.3, 0.3)
    image, boxes = v2.Compose([*steps, v2.RandomHorizontalFlip(1), v2.GaussianBlur(3)])(
        image, boxes
    )
    model = models.mobilenet_v3_small(num_classes=3)
    return boxes.data, ops.box_area(boxes), model(torch.stack([image, 1 - image]))


def timm():
    """ConvNeXt; train a ViT with LAMB"""
    import timm.optim

    images = torch.randn(2, 3, 32, 32)
    yield timm.create_model("convnext_atto", num_classes=3).eval()(images)
    model = timm.create_model("vit_tiny_patch16_224", img_size=32, depth=2, num_classes=3)
    yield fit(model.parameters(), lambda: model(images).square().mean(), 3, timm.optim.Lamb)


def monai():
    """Transforms, a UNet, sliding windows"""
    from monai import data, inferers, losses, networks, transforms

    steps = transforms.Compose([
        transforms.ScaleIntensity(), transforms.RandAffine(1, 0.3), transforms.Resize((16, 16)),
    ]).set_random_state(0)  # fmt: skip
    (images,) = data.DataLoader(data.Dataset(list(torch.rand(4, 1, 20, 20)), steps), batch_size=4)
    model, dice = networks.nets.UNet(2, 1, 1, (4, 8), (2,)), losses.DiceLoss(sigmoid=True)
    found = fit(model.parameters(), lambda: dice(model(images), images > 0.5), 3, torch.optim.SGD)
    return found, inferers.sliding_window_inference(images, (8, 8), 4, model).as_tensor()


def kornia():
    """Augmentation, SSIM, Canny"""
    import kornia

    images = torch.rand(2, 3, 24, 24)
    warp = kornia.augmentation.AugmentationSequential(
        kornia.augmentation.RandomAffine(20, p=1), kornia.augmentation.RandomPerspective(p=1)
    )
    warped = warp(images)
    return warped, kornia.losses.ssim_loss(images, warped, 5), kornia.filters.canny(images)[0]


def einops():
    """Layers, reduce, einsum, pack"""
    from einops import einsum, pack, reduce
    from einops.layers.torch import EinMix, Rearrange

    x = torch.randn(2, 3, 4, 4)
    mix = EinMix("b n c -> b n d", "c d", "d", c=3, d=5)
    y = nn.Sequential(Rearrange("b c h w -> b (h w) c"), mix)(x)
    return reduce(y, "b n d -> d", "max"), einsum(y, y, "b n d, b m d -> b"), pack([x, y], "b *")[0]


def lightning():
    """Fit, validate, resume from a checkpoint"""
    import lightning
    import torchmetrics

    class Classifier(lightning.LightningModule):
        def __init__(self, width=8):
            super().__init__()
            self.save_hyperparameters()
            self.net, self.accuracy = mlp(4, width, 2), torchmetrics.Accuracy("binary")

        def training_step(self, batch):
            return nn.functional.cross_entropy(self.net(batch[0]), batch[1])

        def validation_step(self, batch):
            self.accuracy(self.net(batch[0]).argmax(1), batch[1])
            self.log("accuracy", self.accuracy)

        def configure_optimizers(self):
            optimizer = torch.optim.AdamW(self.parameters(), 0.05)
            return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]

    options = dict(gradient_clip_val=1, accumulate_grad_batches=2, enable_progress_bar=False)
    first, second = (lightning.Trainer(max_epochs=epochs, **options) for epochs in (2, 3))
    first.fit(Classifier(), _loader(), _loader())
    path = first.checkpoint_callback.best_model_path
    second.fit(model := Classifier(), _loader(), _loader(), ckpt_path=path)
    return second.callback_metrics["accuracy"], model.state_dict()


def pytorch_ignite():
    """Train and evaluate"""
    from ignite import engine, metrics

    model, loss, loader = mlp(4, 8, 2), nn.CrossEntropyLoss(), _loader()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    engine.create_supervised_trainer(model, optimizer, loss).run(loader, 2)
    wanted = {"accuracy": metrics.Accuracy(), "loss": metrics.Loss(loss)}
    return engine.create_supervised_evaluator(model, wanted).run(loader).metrics


def opacus():
    """DP-SGD in three modes"""
    from opacus import PrivacyEngine

    for mode in "hooks", "functorch", "ghost":
        layers = nn.Unflatten(1, (1, 4)), nn.Conv1d(1, 2, 2), nn.GroupNorm(1, 2), nn.Flatten()
        model, engine = nn.Sequential(*layers, mlp(6, 8, 2)), PrivacyEngine(accountant="rdp")
        model, optimizer, *loss, loader = engine.make_private(
            module=model, optimizer=torch.optim.SGD(model.parameters(), 0.1), data_loader=_loader(),
            noise_multiplier=1.0, max_grad_norm=1.0, grad_sample_mode=mode,
        )  # fmt: skip
        for x, y in loader:
            optimizer.zero_grad()
            (loss[0] if loss else nn.CrossEntropyLoss())(model(x), y).backward()
            optimizer.step()
        yield model.state_dict(), engine.get_epsilon(1e-5)


def captum():
    """Three attribution methods"""
    from captum import attr

    model, x = mlp(4, 8, 2), torch.randn(3, 4)
    yield attr.GradientShap(model).attribute(x, torch.zeros(2, 4), target=1)
    yield attr.LayerIntegratedGradients(model, model[0]).attribute(x, target=1)
    yield attr.ShapleyValueSampling(model).attribute(x, target=1)
