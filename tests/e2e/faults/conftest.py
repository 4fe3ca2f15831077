"""On the fake driver, a kernel whose name holds "illegal_address" or "device_assert" faults when it ends.

A hang is a kernel that lasts for a minute.
"""

import pytest
from harness import wait_until


@pytest.fixture
def start_hanging(kerntap):
    """Starts recording a command, and returns once a stream of it has been reported as stuck."""

    def is_stuck():
        # The folder beside the output mirrors only the parts, and links to the one that has the markers.
        return any(any(link.readlink().parent.glob("stuck-*")) for link in kerntap.folder.glob("*/original*"))

    def start(command, *flags, **options):
        run = kerntap.start("-o", "out.ktap", "--stuck-after", "0.5", *flags, "--", *command, **options)
        wait_until(lambda: is_stuck() or not run.is_running())
        assert run.is_running(), run.stderr
        return run

    return start
