"""Writes tables and opens them as the `table` data set."""

from pathlib import Path

from loadstone import Description, Signature, Tensor
from loadstone.sdk.binding import Bind
from loadstone.worker.library import Library
from loadstone_datasets.table.dataset import Table


def saved(content, name="t.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(name)


def taking(**inputs):
    """Each input is a shape, or a shape and a type."""
    tensors = {
        name: form if isinstance(form[-1:] and form[-1], str) else (form, "float32") for name, form in inputs.items()
    }
    return Signature(inputs={name: Tensor(shape=shape, dtype=dtype) for name, (shape, dtype) in tensors.items()})


def opened(content, signature=None, model=None, **options):
    dataset = Table(Table.Options(path=content if isinstance(content, Path) else saved(content), **options))
    dataset.open(Description(name="m", signature=signature or Signature(), **model or {}))
    return dataset


def fed(content, signature=None, **options):
    """Returns each input's items, as the model gets them."""
    dataset = opened(content, signature, **options)
    library = Library(dataset, Bind(), signature or Signature(), lambda sample: None)
    samples = [library.fetch(index) for index in range(len(dataset))]
    return {name: [sample[name].tolist()[0] for sample in samples] for name in samples[0]}


def scores(dataset, answers):
    replies = [(index, dataset.reply(index, {"y": answer})) for index, answer in enumerate(answers)]
    return dataset.score(iter(replies), Path())
