"""Opens a saved PyTorch program of either kind."""

import importlib
import importlib.util
import re
import warnings
import zipfile
from pathlib import Path

from loadstone import InputError
from loadstone_suts.files.torch_exports import Exported
from loadstone_suts.files.torch_programs import Program
from loadstone_suts.files.torch_scripts import Scripted

# A file may use operators or result types that exist only once their package is imported.
_OPERATOR_PACKAGES = re.compile(rb"ops\.(torchvision|torchaudio)\.")
_RESULT_MODULES = re.compile(rb'type\\*": \\*"((?:transformers|diffusers)[\w.]*)\.\w+\\*"')


def read_program(path: Path) -> Program:
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        for name in names:
            if name.endswith((".py", ".json")):
                _import_what_it_uses(path, archive.read(name))
    with warnings.catch_warnings(action="ignore"):
        if any(name.endswith("/constants.pkl") for name in names):
            return Scripted(path)
        if any(name.endswith(("archive_format", "serialized_exported_program.json")) for name in names):
            return Exported(path)
    raise ValueError("it may hold only weights, from torch.save; use torch.jit.save or torch.export.save")


def _import_what_it_uses(path: Path, source: bytes) -> None:
    for module in {found.decode() for found in _OPERATOR_PACKAGES.findall(source) + _RESULT_MODULES.findall(source)}:
        package = module.partition(".")[0]
        if importlib.util.find_spec(package) is None:
            raise InputError(f"{path} uses {package}, which is not installed. Run: pip install {package}")
        importlib.import_module(module)
