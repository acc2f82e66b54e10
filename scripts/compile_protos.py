"""Compiles each `.proto` file of the gRPC protocols into the `.binpb` file beside it, which is what Loadstone loads."""

import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).resolve().parent.parent / "harness/loadstone/protocols/proto"


def compile_into(destination: Path) -> None:
    for source in sorted(FOLDER.glob("*.proto")):
        output = destination / f"{source.stem}.binpb"
        arguments = [f"--proto_path={FOLDER}", f"--descriptor_set_out={output}", source.name]
        subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *arguments], check=True)


if __name__ == "__main__":
    compile_into(FOLDER)
