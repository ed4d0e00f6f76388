"""Downloads, checked by their sums."""

import logging
import os
from pathlib import Path

import pooch
import requests

from kshotbench.errors import DataUnavailable
from kshotbench.files import cache_folder

log = logging.getLogger("kshotbench")

TIMEOUT = (3, 10)
"""Seconds to wait for a connection, and for each piece of the answer."""


def download(base: str, name: str, md5: str) -> Path:
    """The file `name`, from the cache, else from KSHOTBENCH_MIRROR if it is set, else `base`."""
    url = f"{(os.environ.get('KSHOTBENCH_MIRROR') or base).rstrip('/')}/{name}"

    def failure(cause: str) -> DataUnavailable:
        return DataUnavailable(
            f"Cannot download {url}: {cause}. Get the file another way, "
            "and set KSHOTBENCH_DATA to its folder."
        )

    def fetch(url: str, output: str, owner: object) -> None:
        log.info("Downloading %s", url)
        pooch.HTTPDownloader(timeout=TIMEOUT, chunk_size=1 << 16)(url, output, owner)
        with Path(output).open("rb") as file:
            if file.read(256).lstrip().startswith(b"<"):
                raise failure("the server sent an HTML page, perhaps a proxy's or a login page")

    pooch.get_logger().setLevel(logging.WARNING)
    folder = cache_folder() / "downloads"
    try:
        return Path(pooch.retrieve(url, f"md5:{md5}", name, folder, downloader=fetch))
    except requests.HTTPError as error:
        raise failure(f"the server answered {str(error).split(' for url')[0]}") from None
    except requests.RequestException as error:
        raise failure(f"the connection failed ({type(error).__name__})") from None
    except ValueError:
        raise failure("its checksum is wrong") from None
