"""What quantisation costs real models on real text. It needs transformers, and fetches the models.

    python -m c10.as_torch benchmarks/accuracy.py [TEXT_FILE]

The default text is Python's language reference, as `help()` shows it.
"""

import sys
from pathlib import Path
from pydoc_data.topics import topics

import torch
import transformers
from torch import nn
from torch.ao.quantization import quantize_dynamic

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
LANGUAGE_MODELS = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
PASSAGES, LENGTH = 8, 256


def variants(model):
    """Each form of a model, with the megabytes of its weights."""
    for label, dtype in ("float32", None), ("8 bits", torch.qint8), ("4 bits", torch.quint4x2):
        made = quantize_dynamic(model, {nn.Linear}, dtype) if dtype else model
        size = sum(tensor.nbytes for tensor in {*made.parameters(), *made.buffers()}) / 1e6
        yield f"{label:8} {size:4.0f} MB", made


def cosines(text):
    sentences = [sentence for sentence in text.split(". ") if len(sentence) > 30]
    sentences = sentences[:: max(len(sentences) // 200, 1)]
    tokenizer, exact = transformers.AutoTokenizer.from_pretrained(EMBEDDER), None
    batches = [tokenizer(sentence, return_tensors="pt", truncation=True) for sentence in sentences]
    for label, model in variants(transformers.AutoModel.from_pretrained(EMBEDDER)):
        vectors = torch.cat([model(**batch).last_hidden_state.mean(1) for batch in batches])
        exact = vectors if exact is None else exact
        found = torch.cosine_similarity(vectors, exact)
        print(f"{EMBEDDER:40} {label}  cosine {found.mean():.4f}, least {found.min():.4f}")


def perplexities(name, text):
    tokenizer, exact = transformers.AutoTokenizer.from_pretrained(name), None
    ids = torch.tensor(tokenizer(text).input_ids)
    passages = ids.unfold(0, LENGTH, max((len(ids) - LENGTH) // (PASSAGES - 1), 1))[:PASSAGES]
    whole = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    for label, model in variants(whole):
        losses = [model(passage[None], labels=passage[None]).loss for passage in passages]
        found = torch.stack(losses).mean().exp().item()
        exact = exact or found
        print(f"{name:40} {label}  perplexity {found:.2f}, {found / exact - 1:+.1%}")


if __name__ == "__main__":
    text = Path(sys.argv[1]).read_text() if sys.argv[1:] else " ".join(topics.values())
    text = " ".join(text.split())
    with torch.no_grad():
        cosines(text)
        for name in LANGUAGE_MODELS:
            perplexities(name, text)
