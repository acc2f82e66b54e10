"""Holds a BERT vocabulary as plain data, which a model hands to a data set."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from pydantic import BaseModel, Field

from loadstone.sdk.checkpoint import Checkpoint
from loadstone.sdk.errors import InputError

if TYPE_CHECKING:
    from tokenizers import BertWordPieceTokenizer, Tokenizer

# MLPerf's limit, past which a word is unknown. The library's, and most checkpoints', is 100.
_LONGEST_WORD = 200


class WordPiece(BaseModel, frozen=True):
    """Tokenises as MLPerf does: text such as "[SEP]" is plain text, and only these fields affect the ids."""

    vocabulary: list[str] = Field(repr=False)
    lowercase: bool = True
    strip_accents: bool | None = None
    unknown: str = "[UNK]"
    first: str = "[CLS]"
    separator: str = "[SEP]"

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> Self:
        """Reads tokenizer.json or else vocab.txt. As in transformers, tokenizer_config.json overrides either."""
        settings = checkpoint.json("tokenizer_config.json")
        if text := checkpoint.tokenizer_json():
            tokenizer = _load_wordpiece(text, checkpoint)
            ids, normalizer = tokenizer.get_vocab(with_added_tokens=False), tokenizer.normalizer
            vocabulary = sorted(ids, key=lambda token: ids[token])
        elif listing := checkpoint.file("vocab.txt"):
            vocabulary, normalizer = listing.read_text("utf-8-sig").removesuffix("\n").split("\n"), None
        else:
            raise _no_wordpiece(checkpoint)
        wordpiece = cls(
            vocabulary=vocabulary,
            # Only BERT's own normaliser has these two attributes.
            lowercase=settings.get("do_lower_case", getattr(normalizer, "lowercase", True)),
            strip_accents=settings.get("strip_accents", getattr(normalizer, "strip_accents", None)),
            unknown=_token(settings.get("unk_token") or "[UNK]"),
            first=_token(settings.get("cls_token") or "[CLS]"),
            separator=_token(settings.get("sep_token") or "[SEP]"),
        )
        if missing := {wordpiece.unknown, wordpiece.first, wordpiece.separator}.difference(vocabulary):
            raise InputError(f"the vocabulary of {checkpoint.name} lacks {sorted(missing)}. Save its tokenizer again.")
        return wordpiece

    @classmethod
    def read_if_used(cls, checkpoint: Checkpoint) -> Self | None:
        """Does as `read` does, but returns None if the checkpoint's tokenizer.json is of another kind."""
        # Fetched first, since the hub is not asked for it once tokenizer.json is in the cache.
        checkpoint.file("tokenizer_config.json")
        model = checkpoint.json("tokenizer.json").get("model") or {}
        return None if "merges" in model or "unk_id" in model else cls.read(checkpoint)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Returns each text's token ids, with no special tokens added."""
        from tokenizers import models

        tokenizer = _bert_tokenizer(self)
        # Given this way, the vocabulary brings no special tokens to be picked out of the text.
        tokenizer.model = models.WordPiece(_ids(self), unk_token=self.unknown, max_input_chars_per_word=_LONGEST_WORD)
        return [tokenizer.encode(text, add_special_tokens=False).ids for text in texts]

    def words(self, text: str) -> list[str]:
        """Returns the text normalised and split at spaces and punctuation, as it is before the vocabulary applies."""
        tokenizer = _bert_tokenizer(self)
        return [word for word, _ in tokenizer.pre_tokenizer.pre_tokenize_str(tokenizer.normalizer.normalize_str(text))]


def with_special_tokens(wordpiece: WordPiece) -> "Tokenizer":
    """Returns the tokenizer that a tokenizer.json of this vocabulary would give."""
    from tokenizers import Tokenizer

    return Tokenizer.from_str(_bert_tokenizer(wordpiece, _ids(wordpiece)).to_str())


def _bert_tokenizer(wordpiece: WordPiece, ids: dict[str, int] | None = None) -> "BertWordPieceTokenizer":
    from tokenizers import BertWordPieceTokenizer

    return BertWordPieceTokenizer(
        ids,
        unk_token=wordpiece.unknown,
        cls_token=wordpiece.first,
        sep_token=wordpiece.separator,
        lowercase=wordpiece.lowercase,
        strip_accents=wordpiece.strip_accents,
    )


def _ids(wordpiece: WordPiece) -> dict[str, int]:
    return {token: number for number, token in enumerate(wordpiece.vocabulary)}


def _load_wordpiece(text: str, checkpoint: Checkpoint) -> "Tokenizer":
    from tokenizers import Tokenizer, models

    try:
        tokenizer = Tokenizer.from_str(text)
    except Exception as error:
        # The library raises nothing more specific.
        raise _no_wordpiece(checkpoint) from error
    if not isinstance(tokenizer.model, models.WordPiece):
        raise _no_wordpiece(checkpoint)
    return tokenizer


def _no_wordpiece(checkpoint: Checkpoint) -> InputError:
    return InputError(
        f"{checkpoint.name} has no WordPiece tokenizer. Choose a checkpoint that includes tokenizer.json or vocab.txt."
    )


def _token(entry: str | dict[str, str]) -> str:
    return entry if isinstance(entry, str) else entry["content"]
