"""Asks for summaries of articles and scores them as MLPerf does, as the `summaries` data set."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from loadstone import Description, InputError, InputFile, Mean, Metric, require
from loadstone_datasets.prompts.formats import read_rows
from loadstone_datasets.prompts.lengths import Tokens
from loadstone_datasets.prompts.questions import Question, QuestionOptions, Questions, required_text
from loadstone_datasets.prompts.rows import Row

_ARTICLE_KEYS = ("article", "document", "text", "input")
_SUMMARY_KEYS = ("highlights", "summary", "output", "reference")
_ROUGE = ("rouge1", "rouge2", "rougeL", "rougeLsum")
_FETCH = "`python -m nltk.downloader punkt_tab`"
_ARTICLE = "{input}"
_TEMPLATE = f"Write a summary of this article in a few sentences, and nothing else.\n\n{_ARTICLE}\n\nSummary:"


class SummariesOptions(QuestionOptions):
    path: InputFile
    """MLCommons' CNN/DailyMail file, or JSON or a table with `article` and `highlights`, or `text` and `summary`."""
    output_tokens: Tokens = 128
    """The most tokens of a reply."""


class Summaries(Questions):
    """Articles for a language model to summarise, scored by ROUGE and by the length of the replies."""

    Options = SummariesOptions
    options: SummariesOptions
    benchmark = "llama3.1-8b-edge"
    metrics = (*(Metric(name, better="higher") for name in _ROUGE), "gen_len")

    def open(self, model: Description) -> None:
        require("rouge", "rouge_score", "nltk")
        super().open(model)
        self._english = _english_splitter()

    def read(self) -> Iterator[Question]:
        for row in read_rows(self.options.path, [*_ARTICLE_KEYS, *_SUMMARY_KEYS], None, self.warn):
            article, summary = required_text(row, *_ARTICLE_KEYS), required_text(row, *_SUMMARY_KEYS)
            yield Question(row.place, _template(row).replace(_ARTICLE, article), summary)

    def score_texts(self, texts: Mapping[int, str]) -> dict[str, float]:
        from rouge_score.rouge_scorer import RougeScorer

        scorer, sentences = RougeScorer(_ROUGE, use_stemmer=True), self._sentence_splitter()
        # rougeLsum takes each line for a sentence.
        written = {index: "\n".join(sentences(text.strip())) for index, text in texts.items()}
        scores = [
            scorer.score("\n".join(sentences(self.questions[index].answer.strip())), summary)
            for index, summary in written.items()
        ]
        means: dict[str, float] = {name: Mean(100 * score[name].fmeasure for score in scores) for name in _ROUGE}
        return means | {"gen_len": sum(map(len, written.values()))}

    def _sentence_splitter(self) -> Callable[[str], list[str]]:
        from nltk.tokenize.punkt import PunktSentenceTokenizer

        splitter = self._english or PunktSentenceTokenizer()
        if not self._english:
            self.warn(
                "Sentences were split without NLTK's English tables, so rougeLsum and gen_len may differ a little "
                f"from MLCommons' scorer's. {_FETCH} fetches them."
            )
        return lambda text: list(splitter.tokenize(text))


def _english_splitter() -> Any:
    from nltk.tokenize.punkt import PunktTokenizer

    try:
        return PunktTokenizer("english")
    except LookupError:
        return None
    except (OSError, ValueError) as error:
        raise InputError(f"NLTK's English tables are damaged ({error}). Fetch them again with {_FETCH}.") from error


def _template(row: Row) -> str:
    """Gives the row's own instruction. MLCommons' file has the reference's, under the model's name."""
    instruction = row.get("instruction")
    if isinstance(instruction, dict):
        instruction = next(iter(instruction.values()), None)
    if not isinstance(instruction, str) or not instruction.strip():
        return _TEMPLATE
    return instruction if _ARTICLE in instruction else f"{instruction}\n\n{_ARTICLE}"
