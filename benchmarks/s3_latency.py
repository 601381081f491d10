"""Embedding from a folder against embedding from and to S3, with 20 ms added to every request."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.common import images_in, lay_out, timed

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from servers import Relay, S3Server

CREDENTIALS = {"AWS_ACCESS_KEY_ID": "local", "AWS_SECRET_ACCESS_KEY": "local", "AWS_EC2_METADATA_DISABLED": "true"}


def compare(sources: list[Path], count: int, work: Path) -> None:
    os.environ.update(CREDENTIALS, AWS_REGION="us-east-1", AWS_DEFAULT_REGION="us-east-1")
    lay_out(sources, count, work / "images")
    (work / "server").mkdir()
    with S3Server(work / "server") as server, Relay(server.port) as relay:
        bucket = server.new_bucket()
        for path in (work / "images").iterdir():
            server.client.put_object(Bucket=bucket, Key=f"images/{path.name}", Body=path.read_bytes())
        os.environ["AWS_ENDPOINT_URL"], relay.delay = f"http://127.0.0.1:{relay.port}", 0.02
        (local, _), (remote, _) = (
            timed("conceptray", "embed", "--dataset", f"{root}/images", "--store", f"{root}/store")
            for root in (work, f"s3://{bucket}")
        )
    print(f"{count} images: folder {local:.1f} s, S3 {remote:.1f} s")
    print(f"S3 keeps {local / remote:.0%} of the speed, with the server and the relay on the same cores")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, required=True)
    parser.add_argument("--count", type=int, default=4000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        compare(images_in(options.images), options.count, Path(folder))
