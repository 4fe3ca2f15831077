"""On the fake driver, a kernel whose name holds "illegal_address" or "device_assert" faults when it ends, and a hang is a
kernel that lasts for a minute."""

import pytest
from harness import wait_until


@pytest.fixture
def start_hanging(kerntap):
    """Starts recording a command, and returns once a stream of it has been reported as stuck."""

    def start(command, *flags, **options):
        run = kerntap.start("-o", "out.ktap", "--stuck-after", "0.5", *flags, "--", *command, **options)
        wait_until(lambda: any(kerntap.folder.glob("*/stuck-*")) or not run.is_running())
        assert run.is_running(), run.stderr
        return run

    return start
