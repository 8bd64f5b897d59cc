"""A search on a Dask cluster that lives on this machine's loopback."""

import json
import os
import signal
import socket

import pytest

import hcl
from tests.tuning.programs import squares


def test_a_search_that_loses_a_worker_records_every_trial_once(tmp_path):
    distributed = pytest.importorskip("distributed", reason='needs pip install "hcl-dsl[dask]"')
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path}
    cluster = distributed.LocalCluster(2, threads_per_worker=1, silence_logs=100, **local)
    with cluster, distributed.Client(cluster) as client:
        workers, lost = set(client.run(os.getpid).values()), tmp_path / "lost"

        def make(lanes):
            if lanes == 4 and not lost.exists() and os.getppid() in workers:
                lost.write_text(str(os.getppid()))
                os.kill(os.getppid(), signal.SIGKILL)
                signal.pause()
            return os.abort() if lanes == 6 else squares(lanes, 4)

        store, knobs = tmp_path / "search.jsonl", {"lanes": range(1, 9)}
        result = hcl.tune(make, knobs=knobs, trials=8, store=store, cluster=client)
        assert int(lost.read_text()) in workers - set(client.run(os.getpid).values())
    records = [json.loads(line) for line in store.read_text().splitlines()[1:]]
    assert sorted(record["number"] for record in records) == list(range(8))
    statuses = {int(record["wishes"].get("lanes", 1)): record["status"] for record in records}
    assert statuses == dict.fromkeys(range(1, 9), "ok") | {6: "crashed"}
    assert result.knobs() == {"lanes": 8}


def test_a_cluster_that_does_not_answer_is_named(monkeypatch):
    pytest.importorskip("distributed", reason='needs pip install "hcl-dsl[dask]"')
    monkeypatch.setattr("hcl.tuning.cluster._CONNECTING_SECONDS", 0.3)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(hcl.HCLError, match="cannot reach the cluster"):
            hcl.tune(squares(), cluster=f"tcp://127.0.0.1:{deaf.getsockname()[1]}")
