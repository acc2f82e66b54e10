"""Inference benchmarks on MLCommons' LoadGen. The names in `__all__` are the whole public API."""

# First, so that no library is loaded before it.
from loadstone import opt_outs  # noqa: F401
from loadstone.api import (
    audit,
    catalog,
    check,
    compare,
    data,
    init,
    profile,
    report,
    run,
    scale,
    search,
    serve,
    submit,
    sweep,
    tune,
)
from loadstone.binding import cast
from loadstone.config.text_files import read_lines
from loadstone.config.units import Count, Duration, LatencyTable
from loadstone.errors import InputError, LoadstoneError, RunError
from loadstone.plugins.cache import cached, fingerprint
from loadstone.plugins.checkpoint import Checkpoint
from loadstone.plugins.dataset import Dataset
from loadstone.plugins.download import Download
from loadstone.plugins.extras import require
from loadstone.plugins.image_recipe import ImageRecipe, image_files
from loadstone.plugins.metric import Metric
from loadstone.plugins.model import Description, Model, Placement, Resources, Table
from loadstone.plugins.options import InputFile, InputFiles, InputPath, NameOrFolder, Options
from loadstone.plugins.protocol import READY_MADE, Ask, Protocol, Request, ServerOptions
from loadstone.plugins.signature import Arrays, Signature, Tensor
from loadstone.plugins.tracing import Span, add_tracer, span
from loadstone.plugins.wordpiece import WordPiece
from loadstone.results.result import Result, Summary

__all__ = [
    "READY_MADE",
    "Arrays",
    "Ask",
    "Checkpoint",
    "Count",
    "Dataset",
    "Description",
    "Download",
    "Duration",
    "ImageRecipe",
    "InputError",
    "InputFile",
    "InputFiles",
    "InputPath",
    "LatencyTable",
    "LoadstoneError",
    "Metric",
    "Model",
    "NameOrFolder",
    "Options",
    "Placement",
    "Protocol",
    "Request",
    "Resources",
    "Result",
    "RunError",
    "ServerOptions",
    "Signature",
    "Span",
    "Summary",
    "Table",
    "Tensor",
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
    "tune",
]
