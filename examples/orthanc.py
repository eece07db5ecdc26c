"""Segment a series that an Orthanc server holds, and store the result there as a DICOM SEG.

    python examples/orthanc.py MODEL SERIES_INSTANCE_UID --url http://127.0.0.1:8042

It needs `pip install 'monai_weaksup[dicom]' requests`. A user name and password are read from `~/.netrc`.
"""

from __future__ import annotations

import argparse
import io
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

import requests

from monai_weaksup import InputError, predict

TIMEOUT_SECONDS = 300


def segment_series(model: Path, series_uid: str, url: str) -> str:
    """Fetch a series, predict it, store the segmentation, and return Orthanc's id of that.

    Raises:
        InputError: The server does not hold the series exactly once, or it cannot be segmented.
        requests.RequestException: The server cannot be reached, or refuses.
    """

    def call(method: str, path: str, body: bytes | None = None) -> requests.Response:
        reply = requests.request(method, url.rstrip("/") + path, data=body, timeout=TIMEOUT_SECONDS)
        reply.raise_for_status()
        return reply

    matches = call("POST", "/tools/lookup", series_uid.encode()).json()
    found = [match["ID"] for match in matches if match["Type"] == "Series"]
    if len(found) != 1:
        raise InputError(f"{url} holds {len(found)} series with the UID {series_uid}.")
    with TemporaryDirectory() as scratch:  # No copy of the scan outlives the call.
        ZipFile(io.BytesIO(call("GET", f"/series/{found[0]}/archive").content)).extractall(f"{scratch}/in")
        (segmentation,) = predict(model, f"{scratch}/in", out=f"{scratch}/out", format="dicom-seg")
        return call("POST", "/instances", segmentation.read_bytes()).json()["ID"]


def main() -> None:
    """Run the example from the command line."""
    parser = argparse.ArgumentParser(description="Segment a series on an Orthanc server.")
    parser.add_argument("model", type=Path, help="the folder of a trained bundle")
    parser.add_argument("series", help="the scan's Series Instance UID")
    parser.add_argument("--url", required=True, help="the server, such as http://127.0.0.1:8042")
    args = parser.parse_args()
    try:
        print(f"Stored the segmentation as instance {segment_series(args.model, args.series, args.url)}.")
    except (InputError, requests.RequestException) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
