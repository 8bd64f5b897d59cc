"""Runs notebooks, and stores their output: all of them, or those that are named.

A cell tagged `unstable`, such as one that times something, runs but keeps no output.
"""

import os
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from traitlets.config import Config

HERE = Path(__file__).resolve().parent


def executed(path):
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        # Sockets in a folder, since kernels that start together can pick the same port.
        sockets = {"transport": "ipc", "ip": f"{folder}/kernel"} if os.name == "posix" else {}
        client = NotebookClient(
            notebook,
            config=Config(KernelManager=Config(sockets)),
            timeout=600,
            record_timing=False,
            coalesce_streams=True,
            extra_arguments=["--HistoryManager.enabled=False"],
            resources={"metadata": {"path": HERE}},
        )
        # The checkout's own hcl, whichever one is installed.
        client.execute(env={**os.environ, "PYTHONPATH": str(HERE.parent)})
    notebook.metadata.language_info = {"name": "python"}
    for cell in notebook.cells:
        if "unstable" in cell.metadata.get("tags", ()):
            cell.outputs = []
    return notebook


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:] or sorted(HERE.glob("*.ipynb"))):
        nbformat.write(executed(path), path)
        print(f"{path.name}: {path.stat().st_size // 1024} KiB")
