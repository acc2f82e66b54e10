"""Inference benchmarks on MLCommons' LoadGen. The names in `__all__` are the whole public API."""

# First, so that no library is loaded before it.
from loadstone.api.commands import (
    audit,
    catalog,
    data,
    init,
    matrix,
    profile,
    run,
    scale,
    search,
    serve,
    submit,
    sweep,
    tune,
)
from loadstone.api.results import Result, Summary
from loadstone.api.saved import check, compare, load, report, trend
from loadstone.sdk.binding import cast
from loadstone.sdk.checkpoint import Checkpoint
from loadstone.sdk.dataset import Dataset
from loadstone.sdk.download import Download
from loadstone.sdk.errors import InputError, LoadstoneError, RunError
from loadstone.sdk.image_recipe import ImageRecipe, image_files
from loadstone.sdk.input_maker import InputMaker
from loadstone.sdk.language_model import GenerationRequest, LanguageModel
from loadstone.sdk.metric import Mean, Metric
from loadstone.sdk.model import Description, Model, Placement, Resources, Table
from loadstone.sdk.options import InputFile, InputFiles, InputPath, NameOrFolder, Options
from loadstone.sdk.prompts import Prompts, Turn
from loadstone.sdk.protocol import READY_MADE, READY_MADE_FILE, Ask, Protocol, Request, ServerOptions
from loadstone.sdk.signature import Arrays, Signature, Tensor
from loadstone.sdk.sound import Sound
from loadstone.sdk.text_files import read_lines
from loadstone.sdk.tracing import Span, add_tracer, span
from loadstone.sdk.units import Count, Duration, LatencyTable
from loadstone.sdk.wordpiece import WordPiece
from loadstone.toolkit import opt_outs  # noqa: F401
from loadstone.toolkit.cache import cached, fingerprint
from loadstone.toolkit.extras import require
from loadstone.toolkit.tables.rows import TableRows
from loadstone.toolkit.tables.table_file import TableFile

__all__ = [
    "READY_MADE",
    "READY_MADE_FILE",
    "Arrays",
    "Ask",
    "Checkpoint",
    "Count",
    "Dataset",
    "Description",
    "Download",
    "Duration",
    "GenerationRequest",
    "ImageRecipe",
    "InputError",
    "InputFile",
    "InputFiles",
    "InputMaker",
    "InputPath",
    "LanguageModel",
    "LatencyTable",
    "LoadstoneError",
    "Mean",
    "Metric",
    "Model",
    "NameOrFolder",
    "Options",
    "Placement",
    "Prompts",
    "Protocol",
    "Request",
    "Resources",
    "Result",
    "RunError",
    "ServerOptions",
    "Signature",
    "Sound",
    "Span",
    "Summary",
    "Table",
    "TableFile",
    "TableRows",
    "Tensor",
    "Turn",
    "WordPiece",
    "add_tracer",
    "audit",
    "cached",
    "cast",
    "catalog",
    "check",
    "compare",
    "data",
    "fingerprint",
    "image_files",
    "init",
    "load",
    "matrix",
    "profile",
    "read_lines",
    "report",
    "require",
    "run",
    "scale",
    "search",
    "serve",
    "span",
    "submit",
    "sweep",
    "trend",
    "tune",
]
