"""A program that aborts leaves a whole trace."""

import signal

import pytest
from harness import python
from records import PROCESS_EXIT, exits


@pytest.mark.parametrize("way", ["abort", "assert", "raise", "thread"])
def test_an_abort_loses_nothing(kerntap, build, mode, way):
    trace = kerntap.record([build.program("aborts"), way], status=-signal.SIGABRT)
    assert (trace.calls, trace.health["complete"]) == ({"kernel": 100}, True)
    assert exits(trace.path, PROCESS_EXIT) == [-signal.SIGABRT]
    assert ("Assertion `!is(way" in trace.stderr) == (way == "assert")


def test_a_handler_that_jumps_out_leaves_only_the_real_exit(kerntap, build, mode):
    trace = kerntap.record([build.program("aborts"), "recover"], status=7)
    assert (trace.calls, trace.health["complete"]) == ({"kernel": 100, "later": 5}, True)
    assert exits(trace.path, PROCESS_EXIT) == [7]


def test_pythons_faulthandler_still_runs(kerntap):
    program = python("import faulthandler; faulthandler.enable(); gpu.launch('kernel'); gpu.sync(); os.abort()")
    trace = kerntap.record(program, status=-signal.SIGABRT)
    assert "Fatal Python error: Aborted" in trace.stderr
    assert (trace.calls, exits(trace.path, PROCESS_EXIT)) == ({"kernel": 1}, [-signal.SIGABRT])
