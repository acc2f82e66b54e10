"""A WordPiece vocabulary as plain data, which a model hands to a data set."""

from collections.abc import Sequence
from typing import Any, Self

from pydantic import BaseModel, Field

from loadstone.sdk.checkpoint import Checkpoint
from loadstone.sdk.errors import InputError


class WordPiece(BaseModel, frozen=True):
    vocabulary: list[str] = Field(repr=False)
    lowercase: bool = True
    strip_accents: bool | None = None
    unknown: str = "[UNK]"
    first: str = "[CLS]"
    separator: str = "[SEP]"

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> Self:
        settings = checkpoint.json("tokenizer_config.json")
        whole = checkpoint.json("tokenizer.json")
        model, normalizer = whole.get("model", {}), whole.get("normalizer") or {}
        if model.get("type") == "WordPiece" or "max_input_chars_per_word" in model:
            vocabulary = sorted(model["vocab"], key=model["vocab"].get)
        elif not whole and (listing := checkpoint.file("vocab.txt")):
            vocabulary = listing.read_text("utf-8-sig").removesuffix("\n").split("\n")
        else:
            raise InputError(
                f"{checkpoint.name} has no WordPiece tokenizer. Choose a checkpoint of the BERT family "
                "(BERT, DistilBERT, MobileBERT, ELECTRA) that includes tokenizer.json or vocab.txt."
            )
        wordpiece = cls(
            vocabulary=vocabulary,
            lowercase=settings.get("do_lower_case", normalizer.get("lowercase", True)),
            strip_accents=settings.get("strip_accents", normalizer.get("strip_accents")),
            unknown=_token(settings.get("unk_token") or "[UNK]"),
            first=_token(settings.get("cls_token") or "[CLS]"),
            separator=_token(settings.get("sep_token") or "[SEP]"),
        )
        if missing := {wordpiece.unknown, wordpiece.first, wordpiece.separator}.difference(vocabulary):
            raise InputError(f"the vocabulary of {checkpoint.name} lacks {sorted(missing)}. Save its tokenizer again.")
        return wordpiece

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Each text's token ids, with no special tokens added."""
        from tokenizers import Tokenizer, models, pre_tokenizers

        ids = {token: number for number, token in enumerate(self.vocabulary)}
        tokenizer = Tokenizer(models.WordPiece(ids, unk_token=self.unknown, max_input_chars_per_word=200))
        tokenizer.normalizer = self._normalizer()
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        return [tokenizer.encode(text, add_special_tokens=False).ids for text in texts]

    def words(self, text: str) -> list[str]:
        """The text normalised and split at spaces and punctuation, as it is before the vocabulary applies."""
        from tokenizers import pre_tokenizers

        normal = self._normalizer().normalize_str(text)
        return [word for word, _ in pre_tokenizers.BertPreTokenizer().pre_tokenize_str(normal)]

    def _normalizer(self) -> Any:
        from tokenizers import normalizers

        return normalizers.BertNormalizer(lowercase=self.lowercase, strip_accents=self.strip_accents)


def _token(entry: str | dict[str, str]) -> str:
    return entry if isinstance(entry, str) else entry["content"]
