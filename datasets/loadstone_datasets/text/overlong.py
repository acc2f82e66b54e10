"""Counts the texts that a model will cut short."""

from collections.abc import Callable, Iterable

from loadstone import Description

# More than any tokenizer adds to a text or a pair.
_SPECIAL_TOKENS = 8


def warn_of_overlong(
    model: Description,
    samples: Iterable[tuple[bytes, ...]],
    locate: Callable[[int], str],
    warn: Callable[[str], None],
) -> None:
    """Each sample holds one text, or two. Two are one input only for a model that takes pairs."""
    if not (longest := model.longest):
        return
    as_pair = "text_pair" in model.signature.all_inputs
    # A token takes at least a byte, so most texts need no tokenising.
    long = [(index, texts) for index, texts in enumerate(samples) if sum(map(len, texts)) + _SPECIAL_TOKENS > longest]
    if not long:
        return
    rule = f"The model reads only the first {longest:,} tokens of an input; model.max_tokens sets that."
    if not (model.tokenizer_json or model.tokenizer):
        warn(f"Up to {len(long):,} samples may be cut short. {rule}")
        return
    tokenizer = model.load_tokenizer()
    tokenizer.no_padding()
    tokenizer.no_truncation()

    def is_cut(texts: tuple[bytes, ...]) -> bool:
        decoded = [text.decode(errors="replace") for text in texts]
        if as_pair and len(decoded) == 2:
            return len(tokenizer.encode(decoded[0], decoded[1])) > longest
        return any(len(tokenizer.encode(text)) > longest for text in decoded)

    if cut := [index for index, texts in long if is_cut(texts)]:
        warn(f"{len(cut):,} sample(s) are cut short, the first at {locate(cut[0])}. {rule}")
