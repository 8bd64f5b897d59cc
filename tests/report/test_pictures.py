from itertools import product
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import hcl
from examples.conv3x3 import convolution
from tests.report.programs import streamed
from tests.support import reads


def test_a_window_slides_over_lines_that_fetch_each_pixel_once():
    steps = hcl.picture_reuse(convolution(True, 6, 7)).steps
    pixels = list(product(range(6), range(7)))
    assert [step.position for step in steps] == [(("y", y), ("x", x)) for y, x in pixels]
    for at, ((y, x), step) in enumerate(zip(pixels, steps, strict=True)):
        window = set(product(range(y - 2, y + 1), range(x - 2, x + 1)))
        assert step.fetched == {(y, x)}
        assert step.window == (window if y >= 2 and x >= 2 else set())
        assert step.kept == set(pixels[max(at - 20, 0) : at])
        assert step.dropped == ({(y - 3, x)} if y >= 3 else set())


def test_tiles_fetch_their_edges_again_as_the_simulator_counts():
    A = hcl.placeholder((6, 10), "A")
    B = hcl.compute((4, 8), lambda y, x: A[y, x] + A[y + 2, x + 2], "B")
    s = hcl.create_schedule([A, B])
    outer, _ = s[B].split(1, factor=4)
    s[B].reorder(outer, 0)
    steps = hcl.picture_reuse(s, s.reuse_at(A, s[B], 0)).steps
    fetched = [element for step in steps for element in step.fetched]
    assert len(set(fetched)) < len(fetched) == reads(hcl.verify(s), "A")
    assert all(step.window <= step.kept | step.fetched for step in steps)


def test_a_buffer_that_a_fifo_feeds_is_found_by_name():
    picture = hcl.picture_reuse(streamed(size=4), "lines")
    assert repr(picture) == "<scale through lines: 128 fetches in 128 steps>"


def test_it_saves_as_svg_that_plays_or_stands_still(tmp_path):
    picture = hcl.picture_reuse(streamed(lambda name: f"<script>{name}", size=4))
    picture.save(tmp_path / "all.svg")
    picture.at(np.int64(-1)).save(tmp_path / "last.svg")
    played, still = (ElementTree.parse(tmp_path / name) for name in ("all.svg", "last.svg"))
    assert played.findall(".//{*}animate") and not still.findall(".//{*}animate")
    assert not played.findall(".//{*}script")
    assert "y = 3, x = 31: 1 fetched, 95 kept, 1 dropped" in "".join(still.getroot().itertext())


def test_what_cannot_be_pictured_says_what_to_do():
    for arguments, message in [
        ((convolution(False, 8, 8),), "no reuse buffer; add one"),
        ((convolution(True, 8, 8), "other"), "those of this program are lines, window"),
        ((convolution(),), "this tensor has 2,073,600; trace the program at a smaller size"),
    ]:
        with pytest.raises(hcl.APIError, match=message):
            hcl.picture_reuse(*arguments)
    with pytest.raises(hcl.APIError, match="there are 64 steps"):
        hcl.picture_reuse(convolution(True, 8, 8)).at(64)


def test_the_picture_in_the_readme_is_current():
    stored = Path(__file__).parents[2] / "docs" / "reuse.svg"
    assert stored.read_text().strip() == hcl.picture_reuse(convolution(True, 7, 12))._repr_svg_()
