"""Small checkpoints with seeded weights, and tokenizers that are trained on the spot."""

from pathlib import Path

import torch
import transformers

from loadstone import Placement

TEXTS = [
    "The ferry leaves at seven.",
    "Why does the captain stop at the lighthouse in winter, when the sea is rough and the post is late?",
    "Rain.",
    "Maria met the mayor of Oban on the quay.",
]
_SIZES = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}


def text_checkpoint(folder, family, head, positions=64, **settings):
    """Saves a model of transformers' class `family + head`. Returns it with its tokenizer."""
    tokenizer = getattr(transformers, f"{family}Tokenizer")().train_new_from_iterator(TEXTS, 300, show_progress=False)
    config = getattr(transformers, f"{family}Config")(
        vocab_size=len(tokenizer),
        pad_token_id=tokenizer.pad_token_id,
        max_position_embeddings=positions + (2 if family == "Roberta" else 0),
        type_vocab_size=1 if family == "Roberta" else 2,
        initializer_range=0.4,
        **_SIZES | settings,
    )
    torch.manual_seed(0)
    module = getattr(transformers, family + head)(config).eval().requires_grad_(False)
    module.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return module, tokenizer


def opened(task, name, device="cpu", **options):
    """The task's function for a batch."""
    model = task(task.Options(name=Path(name).absolute() if Path(name).is_dir() else name, device=device, **options))
    model.describe()
    resources = model.resources()
    model.load()
    return model.instance(Placement(resources.devices[0], 1, 1))
