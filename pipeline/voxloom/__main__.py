"""The `voxloom` command. A job is handed to the fork server before anything slow is imported."""

import gc
import os
import sys

from voxloom.launch import fork_client


def main() -> None:
    # Before torch loads: its idle threads would spin so long that a busy machine all but stopped.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    gc.set_threshold(200_000)  # or importing torch sets off hundreds of fruitless collections
    if sys.argv[1:2] == ["job"]:
        fork_client.hand_over(sys.argv[1:])

    from voxloom.cli import app

    if sys.argv[1:2] == [fork_client.SERVER_OPTION]:
        from voxloom.jobs.runner import preload
        from voxloom.launch import fork_server

        fork_server.serve(int(sys.argv[2]), preload, app.main)
    else:
        app.main()


if __name__ == "__main__":
    main()
