import base64
import io
import re
from pathlib import Path

import numpy as np
import pytest

FOLDER = Path(__file__).parents[2] / "tutorials"
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))
ADVICE = "is out of date; run `python tutorials/refresh.py`"


def outputs(notebook):
    for number, cell in enumerate(notebook.cells):
        for output in cell.get("outputs", ()):
            contents = output.get("data") or {output.name: output.text}
            yield from ((number, kind, value) for kind, value in sorted(contents.items()))


def blurred(encoded):
    """Releases of matplotlib move text by a pixel or two, so only the coarse picture counts."""
    from PIL import Image

    picture = Image.open(io.BytesIO(base64.b64decode(encoded))).convert("L")
    return np.asarray(picture.reduce(24), float)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_it_runs_and_its_stored_output_is_small_and_current(path):
    for module in ("nbclient", "ipykernel", "skimage", "matplotlib"):
        pytest.importorskip(module, reason="needs the tutorials extra")
    if "import torch" in path.read_text():
        pytest.importorskip("torch", reason="needs the torch extra")
    import nbformat

    from tutorials.refresh import executed

    stored, fresh = list(outputs(nbformat.read(path, 4))), list(outputs(executed(path)))
    assert [each[:2] for each in stored] == [each[:2] for each in fresh], f"{path.name} {ADVICE}"
    assert not [each for each in fresh if each[1] == "stderr"]
    for (number, kind, old), (_, _, new) in zip(stored, fresh, strict=True):
        if kind in ("image/png", "image/jpeg"):
            np.testing.assert_allclose(blurred(old), blurred(new), atol=32, err_msg=ADVICE)
        else:
            assert old == new, f"cell {number} of {path.name} {ADVICE}"
    assert path.stat().st_size < 200_000


def test_the_index_lists_every_notebook_and_their_links_resolve():
    index = (FOLDER / "README.md").read_text()
    assert sorted(re.findall(r"\]\((\w+\.ipynb)\)", index)) == [path.name for path in NOTEBOOKS]
    for path in (FOLDER / "README.md", *NOTEBOOKS):
        for link in re.findall(r"\]\(([\w./-]+\.(?:md|ipynb|py))[#)]", path.read_text()):
            assert (FOLDER / link).exists(), f"{path.name}: {link}"
