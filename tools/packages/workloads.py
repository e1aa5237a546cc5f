"""python workloads.py NAME: time one workload on 2 threads, and print its best time in seconds."""

import resource
import sys
import time

import torch
from common import fit, mlp
from job import allow_torchvision_without_its_ops

MINILM, GPT = "sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilgpt2"


def embed():
    """64 sentences with MiniLM"""
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(MINILM, device="cpu")
    texts = [f"Sentence {n} is about {'rather many ' * (n % 8)}things." for n in range(64)]
    return lambda: model.encode(texts)


def generate():
    """32 tokens from distilgpt2"""
    from transformers import AutoModelForCausalLM

    model, ids = AutoModelForCausalLM.from_pretrained(GPT), torch.arange(100, 108)[None]
    return lambda: model.generate(ids, min_new_tokens=32, max_new_tokens=32, pad_token_id=0)


def lora():
    """A LoRA step on distilgpt2"""
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    config = LoraConfig(r=8, target_modules=["c_attn"], fan_in_fan_out=True)
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(GPT), config).train()
    ids, weights = torch.randint(1000, (4, 32)), [p for p in model.parameters() if p.requires_grad]
    return lambda: fit(weights, lambda: model(input_ids=ids, labels=ids).loss, 1, torch.optim.AdamW)


def lightning_epoch():
    """A Lightning epoch of 100 batches"""
    import lightning

    class Classifier(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = mlp(32, 64, 64, 10)

        def training_step(self, batch):
            self.log(
                "loss", loss := torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1])
            )
            return loss

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    rows = torch.utils.data.TensorDataset(torch.randn(6400, 32), torch.randint(10, (6400,)))
    loader = torch.utils.data.DataLoader(rows, 64, shuffle=True)
    quiet = dict(logger=False, enable_checkpointing=False, accelerator="cpu")
    quiet |= dict(enable_progress_bar=False, enable_model_summary=False)
    return lambda: lightning.Trainer(max_epochs=1, **quiet).fit(Classifier(), loader)


def gp_fit():
    """10 steps of an exact GP on 300 points"""
    import gpytorch as gp

    x = torch.rand(300, 2)
    y = (6 * x).sin().sum(1) + 0.1 * torch.randn(300)

    class Regression(gp.models.ExactGP):
        def __init__(self):
            super().__init__(x, y, gp.likelihoods.GaussianLikelihood())
            self.mean = gp.means.ConstantMean()
            self.kernel = gp.kernels.ScaleKernel(gp.kernels.RBFKernel())

        def forward(self, x):
            return gp.distributions.MultivariateNormal(self.mean(x), self.kernel(x))

    model = Regression()
    evidence = gp.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    return lambda: fit(model.parameters(), lambda: -evidence(model(x), y), 10)


def svi():
    """50 steps of Pyro's SVI"""
    import pyro
    from pyro.distributions import LogNormal, Normal

    x, y = torch.randn(200, 5), torch.randn(200)

    def model():
        weights = pyro.sample("weights", Normal(0.0, 1.0).expand([5]).to_event(1))
        scale = pyro.sample("scale", LogNormal(0.0, 1.0))
        with pyro.plate("rows", len(x)):
            pyro.sample("y", Normal(x @ weights, scale), obs=y)

    guide = pyro.infer.autoguide.AutoNormal(model)
    inference = pyro.infer.SVI(model, guide, pyro.optim.Adam({}), pyro.infer.Trace_ELBO())
    return lambda: [inference.step() for _ in range(50)]


def gcn():
    """A step of a GCN of Cora's size"""
    from torch_geometric.nn import GCNConv

    x, edges, y = torch.rand(2708, 1433), torch.randint(2708, (2, 10556)), torch.randint(7, (2708,))
    first, second = layers = torch.nn.ModuleList([GCNConv(1433, 16), GCNConv(16, 7)])

    def loss():
        hidden = torch.nn.functional.dropout(first(x, edges).relu(), 0.5)
        return torch.nn.functional.cross_entropy(second(hidden, edges), y)

    return lambda: fit(layers.parameters(), loss, 1)


WORKLOADS = embed, generate, lora, lightning_epoch, gp_fit, svi, gcn

if __name__ == "__main__":
    allow_torchvision_without_its_ops()
    torch.set_num_threads(2)
    torch.manual_seed(0)
    if sys.argv[1] == "cold_start":  # The caller times the whole process. This prints its memory.
        from sentence_transformers import SentenceTransformer

        SentenceTransformer(MINILM, device="cpu").encode("The first sentence.")
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    else:
        run, times = globals()[sys.argv[1]](), []
        while len(times) < 6 or sum(times[1:]) < 3:
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
        print(min(times))
