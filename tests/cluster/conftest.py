import contextlib
import os
import signal

import pytest


@pytest.fixture
def workspace(workspace):
    """Kills the test's process groups, also if the test fails."""
    workspace.started = []
    yield workspace
    for process in workspace.started:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
