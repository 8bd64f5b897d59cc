import pytest

import hcl
from examples.conv3x3 import convolution
from tests.report.programs import chain, figures, product, streamed


def edges(report):
    nodes = report["graph"]
    return {
        (nodes[edge["node"]]["name"], node["name"]): edge["through"]
        for node in nodes
        for edge in node["inputs"]
    }


def test_the_graph_has_each_stage_where_it_runs():
    report = figures(streamed())
    places = [node["place"] for node in report["graph"]]
    assert places == ["input", "host", "fpga", "fpga", "fpga", "fpga", "host", "output"]
    assert edges(report) == {
        ("image", "prepare"): "host",
        ("prepare", "scale"): "dram",
        ("scale", "blur"): "fifo",
        ("scale", "detail"): "fifo",
        ("blur", "detail"): "fifo",
        ("detail", "pool"): "bram",
        ("pool", "finish"): "dram",
        ("finish", "finish"): "host",
    }


@pytest.mark.parametrize("target", ["cpu", "fpga-sim", "npu-sim", "interpreter"])
def test_tensors_that_share_memory_keep_their_own_edges(target):
    names = ["input", *(f"layer{at // 4}.op{at % 4}" for at in range(8))]
    expected = {(names[at], names[at + 1]) for at in range(8)} | {(names[8], names[8])}
    expected |= {(names[0], names[4]), (names[4], names[8])}
    assert edges(report := figures(chain(8), target)).keys() == expected
    assert report["graph"][1]["place"] == {"fpga-sim": "fpga", "npu-sim": "vector"}.get(
        target, "cpu"
    )


def test_a_stage_whose_body_is_offloaded_is_on_the_device():
    s = chain(2)
    s.to(s.stage("layer0.op1"), hcl.Platform.aws_f1.xcel, axis=1)
    assert [node["place"] for node in figures(s)["graph"]] == ["input", "host", "fpga", "output"]


def test_a_stage_of_an_npu_is_placed_on_its_unit():
    graph = figures(product(), "npu-sim")["graph"]
    assert [node["place"] for node in graph] == ["input", "input", "array", "output"]


def test_a_loop_quotes_the_whole_call_that_made_it():
    (loop,) = figures(convolution(False, 8, 8))["loops"]
    assert loop["source"]["file"] == "conv3x3.py"
    assert loop["source"]["text"].startswith("return hcl.compute((height - 2, width - 2), lambda")
    assert loop["source"]["text"].endswith('"out", hcl.Int(32))')


@pytest.mark.parametrize(
    ("partition", "accesses"),
    [
        (None, [5]),
        (("Cyclic", 2), [3, 2]),
        (("Cyclic", 4), [2, 1, 1, 1]),
        (("Cyclic", 8), [2, 1, 1, 1, 0, 0, 0, 0]),
        (("Block", 2), [5, 5]),
    ],
)
def test_the_map_of_banks_counts_one_iteration(partition, accesses):
    A = hcl.placeholder((136,), "A")
    B = hcl.compute((16,), lambda i: sum(A[8 * i + k] for k in (0, 1, 2, 3, 8)), "B")
    s = hcl.create_schedule([A, B])
    s[B].pipeline(0)
    if partition:
        s.partition(A, hcl.Partition[partition[0]], factor=partition[1])
    report = figures(s)
    (row,) = report["conflicts"]
    assert (row["buffer"], row["accesses"]) == ("A", accesses)
    assert row["cycles"] == report["loops"][0]["ii"] == -(-max(accesses) // 2)


def test_the_roofline_counts_arithmetic_and_traffic():
    outputs = 8 * 10
    for reuse, pixels in ((False, 9 * outputs), (True, 10 * 12)):
        roofline = figures(convolution(reuse, 10, 12))["roofline"]
        assert (roofline["operations"], roofline["bytes"]) == (
            18 * outputs,
            pixels + 9 + 4 * outputs,
        )
    roofline = figures(product(64, 96, 48), "npu-sim", device="gemmini")["roofline"]
    assert roofline["operations"] == 2 * 64 * 96 * 48
    assert (roofline["peaks"]["array"], roofline["bytes_per_cycle"]) == (2 * 16 * 16, 16)


def test_two_reports_compare():
    plain, reuse = (hcl.verify(convolution(each, 10, 12)).report() for each in (False, True))
    lines = [line.split() for line in str(hcl.compare(plain=plain, reuse=reuse)).splitlines()]
    assert ["largest", "II", "5", "1", "5x", "less"] in lines
    assert ["read", "from", "image", "720", "120", "6x", "less"] in lines
    assert str(hcl.compare(plain, A=reuse)).split()[:3] == ["B", "A", "change"]
    with pytest.raises(hcl.APIError, match="2 to 6 reports, not 1"):
        hcl.compare(plain)
    with pytest.raises(hcl.APIError, match="takes reports"):
        hcl.compare(plain, convolution())
