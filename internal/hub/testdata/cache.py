"""Uses the cache as Python does: cache.py download|find REPO FILE, cache.py scan, or cache.py lock PATH."""

import sys

from huggingface_hub import hf_hub_download, scan_cache_dir
from huggingface_hub.utils._fixes import WeakFileLock


def main() -> None:
    match sys.argv[1:]:
        case [("download" | "find") as verb, repo, file]:
            print(hf_hub_download(repo, file, local_files_only=verb == "find"))
        case ["scan"]:
            cache = scan_cache_dir()
            print(sum(repo.nb_files for repo in cache.repos), "files, warnings:", cache.warnings)
        case ["lock", path]:
            with WeakFileLock(path):
                print("locked", flush=True)
                sys.stdin.read()
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
