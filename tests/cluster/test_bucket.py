"""Data and results on an S3 server that the test starts."""

import io
import logging
import sys
import threading
from contextlib import contextmanager

import boto3
import pyarrow.parquet as pq
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.exceptions import ServiceUnavailable
from werkzeug.serving import make_server

from dash_ray.cluster.runtime import environment
from dash_ray.search.folder import Search
from dash_ray.storage import Folder
from tests.processes import Child, command, free_port
from tests.support import class_folders

FOLLOW = """
import sys, time
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
events = EventAccumulator(sys.argv[1])
while True:
    if "val/accuracy" in events.Reload().Tags()["tensors"]:
        print("sees epoch", events.Tensors("val/accuracy")[-1].step, flush=True)
    time.sleep(0.2)
"""


@contextmanager
def s3(port):
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    application, failing = DomainDispatcherApplication(create_backend_app), threading.Event()

    def answer(request, respond):
        return (ServiceUnavailable() if failing.is_set() else application)(request, respond)

    with make_server("127.0.0.1", port, answer, threaded=True) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield failing
        server.shutdown()


def test_a_search_in_a_bucket_is_followed_and_outlasts_an_outage(cluster, tmp_path):
    port = free_port()
    endpoint = f"http://127.0.0.1:{port}"
    query = f"?endpoint_override=127.0.0.1:{port}&scheme=http&region=us-east-1"
    aws = {name: value for name, value in cluster.items() if name.startswith("AWS_")}
    out = f"s3://bucket/search{query}"
    flags = "--data", f"s3://bucket/photos{query}", "--out", out, "--val-fraction", 0.4
    flags += "--members", 2, "--epochs", 40, "--trials", 3, "--no-prune"
    reader = cluster | {"S3_ENDPOINT": endpoint, "AWS_DEFAULT_REGION": "us-east-1"}
    with environment(aws), s3(port) as failing:
        client = boto3.client("s3", endpoint_url=endpoint, region_name="us-east-1")
        client.create_bucket(Bucket="bucket")
        for path in class_folders(tmp_path / "photos").rglob("*.png"):
            client.upload_file(path, "bucket", str(path.relative_to(tmp_path)))
        with command("tune", *flags, env=cluster) as tune:
            first = "s3://bucket/search/trials/0000"
            with Child(sys.executable, "-c", FOLLOW, first, env=reader) as tensorboard:
                seen = int(tensorboard.expect(r"sees epoch (\d+)")[1])
                assert seen < 40
                tensorboard.expect("sees epoch 40")
            failing.set()
            tune.expect("is failing; trying again")
            failing.clear()
            tune.finish()
        table = pq.read_table(io.BytesIO(Folder.at(out).read("trials.parquet")))
        assert table["state"].to_pylist() == ["complete"] * 3
        assert len(Search.open(out).study().trials) == 3
        assert table["shared_tflops"][-1].as_py() > 0
