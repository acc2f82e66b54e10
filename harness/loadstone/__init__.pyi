# The whole public API. Each name is imported from here on its first use.

from .api.commands import (
    audit,
    catalog,
    data,
    init,
    matrix,
    profile,
    run,
    scale,
    schema,
    search,
    serve,
    submit,
    sweep,
    tune,
)
from .api.results import Result, Summary
from .api.saved import check, compare, load, report, trend
from .sdk.binding import cast
from .sdk.checkpoint import Checkpoint
from .sdk.dataset import Dataset
from .sdk.download import Download
from .sdk.errors import InputError, LoadstoneError, RunError
from .sdk.image_recipe import ImageRecipe, image_files
from .sdk.input_maker import InputMaker
from .sdk.language_model import GenerationRequest, LanguageModel
from .sdk.metric import Mean, Metric
from .sdk.model import Description, Model, Placement, Resources, Table
from .sdk.options import InputFile, InputFiles, InputPath, NameOrFolder, Options
from .sdk.prompts import Prompts, Turn
from .sdk.protocol import READY_MADE, READY_MADE_FILE, Ask, Protocol, Request, ServerOptions
from .sdk.signature import Arrays, Signature, Tensor
from .sdk.sound import Sound
from .sdk.text_files import read_lines
from .sdk.tracing import Span, add_tracer, span
from .sdk.units import Count, Duration, LatencyTable
from .sdk.wordpiece import WordPiece
from .toolkit.cache import cached, fingerprint
from .toolkit.extras import require
from .toolkit.tables.rows import TableRows
from .toolkit.tables.table_file import TableFile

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
    "schema",
    "search",
    "serve",
    "span",
    "submit",
    "sweep",
    "trend",
    "tune",
]
