"""Offers a driver the data set, as bound samples in memory and reply bytes."""

from collections.abc import Callable, Sequence

from loadstone.sdk.binding import Bind, Binding
from loadstone.sdk.dataset import Dataset
from loadstone.sdk.errors import InputError
from loadstone.sdk.protocol import READY_MADE
from loadstone.sdk.signature import Arrays, Signature, type_name


class Library:
    def __init__(self, dataset: Dataset, bind: Bind, signature: Signature, check: Callable[[Arrays], None]) -> None:
        if len(dataset) == 0:
            raise InputError("the data set has no samples. Check dataset.path.")
        self.dataset = dataset
        self.samples: dict[int, Arrays] = {}
        self.items: dict[int, int] = {}
        # How many samples the paced trials have issued so far.
        self.paced = 0
        # What a sample becomes once it is loaded.
        self._finish: Callable[[Arrays], Arrays] = lambda sample: sample
        self._check = check
        self._signature = signature
        self._binding = Binding(bind, signature, list(dataset.sample(0)), dataset.outputs)
        # The bytes for a model's arrays, and for whatever the target answers. Only `http` makes the two differ.
        self.array_reply = self._renamed_reply if self._binding.output_names else dataset.reply
        self.reply: Callable[[int, Arrays], bytes] = self.array_reply

    def replies_with_raw_outputs(self) -> bool:
        """Say whether a reply is just its outputs' bytes, as it is by default."""
        return getattr(self.reply, "__func__", None) is Dataset.reply

    def load(self, indices: Sequence[int]) -> None:
        """Hold just these samples. Those already in memory stay, so that trials share the work."""
        wanted = set(indices)
        for index in self.samples.keys() - wanted:
            del self.samples[index], self.items[index]
        missing = sorted(wanted - self.samples.keys())
        for index, sample in zip(missing, self.dataset.load(missing), strict=True):
            bound = self.samples[index] = self.bind(index, sample)
            self.items[index] = max(map(len, bound.values()))

    def finish_with(self, finish: Callable[[Arrays], Arrays]) -> None:
        """Apply this to every loaded sample, now and later."""
        self._finish = finish
        for index, sample in self.samples.items():
            self.samples[index] = self.bind(index, sample, bound=True)

    def fetch(self, index: int) -> Arrays:
        """Give one sample, whether or not it is loaded."""
        return self.samples.get(index) or self.bind(index, self.dataset.sample(index))

    def count_shapes(self) -> int:
        """Count the layouts of the loaded samples, whatever their item counts."""
        return len(
            {tuple((name, array.shape[1:]) for name, array in sample.items()) for sample in self.samples.values()}
        )

    def warnings(self) -> list[str]:
        # A benchmark's data set offers all that any of its models may take.
        if not self._binding.unused or self.dataset.benchmark:
            return []
        return [
            f"The data set's {self._binding.unused} go unused, because the model takes only "
            f"{list(self._signature.all_inputs)}. If one is an input under another name, say so in bind.inputs."
        ]

    def request_shapes(self) -> str:
        if READY_MADE in self.fetch(0):
            return "The requests are ready-made."
        skipped = 0 if self._signature.batched else 1
        layouts = {
            ", ".join(
                f"{name} {type_name(array)} {list(array.shape[skipped:])}" for name, array in sample.items()
            ): None
            for sample in self.samples.values()
        }
        others = f" The loaded samples have {len(layouts) - 1:,} other shapes." if len(layouts) > 1 else ""
        return f"A request holds {next(iter(layouts))}.{others}{self._binding.renamed()}"

    def bind(self, index: int, sample: Arrays, *, bound: bool = False) -> Arrays:
        try:
            if not bound:
                self._check(sample := self._binding.inputs(sample))
            return self._finish(sample)
        except InputError as error:
            raise InputError(
                f"{self.dataset.locate(index)} does not suit the model: "
                f"{str(error).rstrip('.')}.{self._binding.renamed()} "
                "Correct the data, or check `dataset` and `bind`."
            ) from error

    def _renamed_reply(self, index: int, outputs: Arrays) -> bytes:
        return self.dataset.reply(index, self._binding.outputs(outputs))
