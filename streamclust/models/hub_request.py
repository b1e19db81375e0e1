"""A program that copies one file from the Hugging Face Hub to standard output: REPOSITORY REVISION NAME MAX_BYTES.

It is the only code in streamclust that contacts a host which the user did not name. On failure it exits with status 1
and the cause on standard error. It is a separate process so that its parent can kill it even during a DNS lookup, and
keeps neither threads nor the HTTP library's memory.
"""

import sys
from urllib.parse import urlsplit

from huggingface_hub import constants, get_session, hf_hub_url
from huggingface_hub.errors import OfflineModeIsEnabled


def copy_to_stdout(repository: str, revision: str, name: str, max_bytes: int) -> str | None:
    """Copy the file, stopping after the chunk that exceeds `max_bytes`. Return an error message, or None.

    `hf_hub_download` would also send telemetry and the user's token, and keep a second copy in its cache.
    """
    url = hf_hub_url(repository, name, revision=revision)
    host, response = "the hub", None
    try:
        host = urlsplit(url).hostname or host
        timeout = constants.HF_HUB_DOWNLOAD_TIMEOUT
        with get_session().stream("GET", url, follow_redirects=True, timeout=timeout) as response:
            if response.status_code != 200:
                return f"{host} refused {repository}: {response.status_code} {response.reason_phrase}"
            byte_count = 0
            for chunk in response.iter_bytes():
                byte_count += sys.stdout.buffer.write(chunk)
                if byte_count > max_bytes:
                    break
    except OfflineModeIsEnabled:
        return "HF_HUB_OFFLINE forbids downloads"
    except Exception as error:  # which HTTP library raises them depends on the release of huggingface_hub
        problem = f"cannot reach {host}" if response is None else f"the download from {host} is truncated"
        return f"{problem}: {str(error) or type(error).__name__}"
    return None


if __name__ == "__main__":
    sys.exit(copy_to_stdout(sys.argv[1], sys.argv[2], sys.argv[3], int(sys.argv[4])))
