"""`python -m voxloom`. A job is handed to the fork server before anything slow is imported."""

import sys

from voxloom.launch import fork_client

if sys.argv[1:2] == ["job"]:
    fork_client.hand_over(sys.argv[1:])

from voxloom.cli.app import main

if sys.argv[1:2] == [fork_client.SERVER_OPTION]:
    from voxloom.jobs.runner import import_for, preload
    from voxloom.launch.fork_server import serve

    serve(int(sys.argv[2]), lambda: import_for(*sys.argv[3:]), preload, main)
main()
