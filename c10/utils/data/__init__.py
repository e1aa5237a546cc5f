"""Data sets, samplers and the loader that batches them."""

from c10.utils.data.collate import default_collate, default_convert
from c10.utils.data.dataloader import DataLoader
from c10.utils.data.dataset import (
    ChainDataset,
    ConcatDataset,
    Dataset,
    IterableDataset,
    StackDataset,
    Subset,
    TensorDataset,
    random_split,
)
from c10.utils.data.sampler import (
    BatchSampler,
    DistributedSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)
from c10.utils.data.worker import get_worker_info
