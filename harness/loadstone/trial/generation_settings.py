"""Says how a language model is asked, in process or on nodes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class GenerationSettings:
    model: str
    stream: bool
    # Whether replies' tokens are counted, by the server or by a tokenizer.
    counted: bool
    # What the server adds to a lone message, if it counts tokens.
    template_tokens: int | None
    most_output_tokens: int
    # Whether LoadGen's replies are the tokens' ids, as MLPerf wants them, and not their text.
    token_ids: bool = False
    # Whether the rules of one of MLPerf's language benchmarks apply.
    under_rules: bool = False
