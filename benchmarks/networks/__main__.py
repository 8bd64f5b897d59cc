"""Builds each network for `cpu` and `npu-sim`, and checks and times it beside eager PyTorch."""

import argparse
import os
import statistics
import time

import torch

import hcl.pytorch
from benchmarks.networks import models


def segformer_head():
    channels = (32, 64, 160, 256)
    scales = [torch.randn(1, each, 64 >> at, 64 >> at) for at, each in enumerate(channels)]
    return models.SegFormerHead(channels, 256, 150), scales


NETWORKS = {
    "resnet18": lambda: (models.pretrained_resnet18(), [models.picture()]),
    "segformer-head": segformer_head,
    "separable-block": lambda: (models.separable_block(128, 128), [torch.randn(1, 128, 56, 56)]),
    "encoder-layer": lambda: (models.encoder_layer(512, 8), [torch.randn(1, 128, 512)]),
}


def seconds(function, inputs):
    start = time.perf_counter()
    function(*inputs)
    return time.perf_counter() - start


def median_seconds(functions, inputs, rounds=7, calls=5):
    """They take turns, to meet the same machine. A pause lets idle threads go to sleep."""
    samples = {function: [] for function in functions}
    for _ in range(rounds):
        for function in functions:
            time.sleep(0.05)
            samples[function] += [seconds(function, inputs) for _ in range(calls + 1)][1:]
    return [statistics.median(each) for each in samples.values()]


def measure(name, target, show_layers):
    torch.manual_seed(0)
    torch.compiler.reset()
    model, inputs = NETWORKS[name]()
    compiled = torch.compile(model.eval(), backend="hcl", options={"target": target})
    first = seconds(compiled, inputs)
    got, wanted = compiled(*inputs), model(*inputs)
    report = hcl.pytorch.last_report()
    if target == "cpu":
        own, eager = median_seconds([compiled, model], inputs)
        result = f"{own * 1e3:.1f} ms, eager {eager * 1e3:.1f} ms, ratio {own / eager:.2f}"
    else:
        own, figures = seconds(compiled, inputs), report.to_dict()
        traffic = (figures["dram"]["read_bytes"] + figures["dram"]["write_bytes"]) / 1e6
        result = f"simulates in {own:.2f} s: {figures['cycles']:,} cycles, {traffic:.1f} MB of DRAM"
    check = f"error {(got - wanted).abs().max():.0e}"
    if name == "resnet18":
        same = torch.equal(got.topk(5).indices, wanted.topk(5).indices)
        check += f", {'same' if same else 'OTHER'} top five"
    print(f"{name:16} {target:8} builds in {first - own:4.1f} s, {check}, {result}", flush=True)
    if show_layers:
        print(report, end="\n\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", help=f"of {', '.join(NETWORKS)}; default: all")
    parser.add_argument("-t", "--target", choices=["cpu", "npu-sim"], action="append")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--layers", action="store_true", help="print each report too")
    options = parser.parse_args()
    if unknown := set(options.networks) - NETWORKS.keys():
        parser.error(f"there is no network {unknown.pop()}")
    os.environ |= {"HCL_NUM_THREADS": str(options.threads), "HCL_CACHE_DIR": ""}
    torch.set_num_threads(options.threads)
    with torch.no_grad():
        for name in options.networks or NETWORKS:
            for target in options.target or ("cpu", "npu-sim"):
                measure(name, target, options.layers)


if __name__ == "__main__":
    main()
