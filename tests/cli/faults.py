"""Run a geojax command many times, each with a fault, and print what happened as JSON.

    python faults.py COMMAND...

Each attempt is a forked process, so the libraries are imported only once. Moments are counted in
changes to files, as those are where a crash can do harm, and they repeat from run to run.
"""

import itertools
import json
import os
import random
import resource
import signal
import sys
import tempfile
from pathlib import Path

import matplotlib.figure  # noqa: F401

from geojax import cli, clouds, ensemble, groups, laws  # noqa: F401
from geojax.ensemble.steps import loop

CHANGES = {"os.rename", "os.mkdir", "os.remove", "os.rmdir"}


def run_command(out, moment, number, file_limit, counter):
    def on_change(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (writes or event in CHANGES) and out in str(arguments[0]):
            os.write(counter, b".")
            if next(changes) == moment:
                os.kill(os.getpid(), number)

    changes = itertools.count(1)
    sys.addaudithook(on_change)
    if file_limit:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))
    # Save after every block of steps, and make the blocks a fixed length.
    ensemble.fit.__kwdefaults__["checkpoint_seconds"] = 0
    loop._SEGMENT_SECONDS = 1e9
    sys.argv += ["--out", out]
    cli.main()


def attempt(out, moment=None, number=signal.SIGKILL, file_limit=None):
    """The exit status, the output and the number of changes made."""
    reader, writer = os.pipe()
    with tempfile.TemporaryFile() as counter:
        if not (child := os.fork()):
            os.dup2(writer, 1)
            os.dup2(writer, 2)
            run_command(out, moment, number, file_limit, counter.fileno())
        os.close(writer)
        with os.fdopen(reader) as stream:
            output = stream.read()
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        return {"status": status, "output": output, "changes": counter.tell()}


if __name__ == "__main__":
    calm, troubled = (str(Path(name).resolve()) for name in ("calm", "troubled"))
    report = {"calm": attempt(calm)}
    total = report["calm"]["changes"]
    report["full"] = attempt(troubled, file_limit=2048)
    report["stopped"] = attempt(troubled, 4, signal.SIGTERM)
    report["killed"] = attempt(troubled, random.Random(sys.argv[1]).randint(total // 8, total // 4))
    report["resumed"] = attempt(troubled)
    print(json.dumps(report))
