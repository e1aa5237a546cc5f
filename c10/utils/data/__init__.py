"""Data sets, samplers and the loader that batches them."""

from c10.guts.long_help import offer_long_help as _offer_long_help
from c10.utils.data.collate import default_collate as default_collate
from c10.utils.data.collate import default_convert as default_convert
from c10.utils.data.dataloader import DataLoader as DataLoader
from c10.utils.data.dataset import ChainDataset as ChainDataset
from c10.utils.data.dataset import ConcatDataset as ConcatDataset
from c10.utils.data.dataset import Dataset as Dataset
from c10.utils.data.dataset import IterableDataset as IterableDataset
from c10.utils.data.dataset import StackDataset as StackDataset
from c10.utils.data.dataset import Subset as Subset
from c10.utils.data.dataset import TensorDataset as TensorDataset
from c10.utils.data.dataset import random_split as random_split
from c10.utils.data.sampler import BatchSampler as BatchSampler
from c10.utils.data.sampler import DistributedSampler as DistributedSampler
from c10.utils.data.sampler import RandomSampler as RandomSampler
from c10.utils.data.sampler import Sampler as Sampler
from c10.utils.data.sampler import SequentialSampler as SequentialSampler
from c10.utils.data.sampler import SubsetRandomSampler as SubsetRandomSampler
from c10.utils.data.sampler import WeightedRandomSampler as WeightedRandomSampler
from c10.utils.data.worker import get_worker_info as get_worker_info

_offer_long_help(globals())
