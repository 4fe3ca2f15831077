"""Every way to reach the driver's launch functions, and lookups that must stay as they were."""

import pytest
from harness import TEN_KERNELS
from toolchain import RELEASES

KERNELS = [name + suffix for name in ["plain", "extended", "cooperative"] for suffix in ["", "_ptsz"]]
ROUTES = ["linked", "dlsym", "proc 11030", "proc 13000", "proc-of-proc 11030", "proc-of-proc 13000"]


@pytest.mark.parametrize("route", ROUTES)
def test_each_entry_point_is_recorded_once(kerntap, build, mode, route):
    flags = ["-DLINKED", build.driver()] if route == "linked" else []
    command = [build.program("entry_points", *flags), *route.split()]
    trace = kerntap.record(command)

    assert trace.stdout == kerntap.bare(command).stdout, "another of the driver's functions ran"
    assert trace.health["mode"] == mode
    expected = [*KERNELS, "node", "node_ptsz"]
    assert trace.totals["kernels"] == len(trace.rows("launches")) == len(KERNELS) + 2
    rows = [row for row in trace.rows("launches") if row["name"] in expected]
    assert sorted(row["name"] for row in rows) == sorted(expected)
    for row in rows:
        assert (row["grid"], row["block"]) == ([2, 3, 4], [5, 6, 7])
        assert row["duration_ns"] == (1234 if mode == "trace" else None)


def test_each_version_and_stream_flag_reaches_its_own_function(kerntap, build, mode):
    trace = kerntap.record([build.program("versioned_lookups", build.driver())])
    assert trace.stdout.split() == [
        "old_cuLaunchKernel",
        "old_cuLaunchKernel_ptsz",
        "new_cuLaunchKernel",
        "new_cuLaunchKernel_ptsz",
    ]
    assert trace.calls == {"kernel": 4}


@pytest.mark.parametrize("release", RELEASES)
def test_the_runtime_is_followed_on_every_release(kerntap, mode, release):
    kerntap.install(release)
    trace = kerntap.record(TEN_KERNELS)
    assert trace.health["mode"] == mode
    assert trace.calls == {"kernel": 10}
    if (mode, release) == ("sample", "10.2"):
        assert trace.notes == ["no-cupti", "ungated"]
    else:
        assert trace.totals["kernel_ns"] == 10_000
        assert trace.notes == ([] if mode == "trace" else ["no-cupti"])


def test_failed_and_captured_launches_are_not_counted(kerntap, build, mode):
    trace = kerntap.record([build.program("launches_that_run_nothing", build.driver())])
    assert trace.calls == {"runs": 1}


@pytest.mark.parametrize(
    ("release", "way"),
    [("13.0", "library"), ("13.0", "library-function")]
    + [(release, way) for release in ["13.0", "11.8"] for way in ["module", "destroy", "reset", "release"]],
)
def test_a_reused_handle_gets_its_new_name(kerntap, build, mode, release, way):
    kerntap.install(release)
    # Lazy binding lets one program run on a driver that lacks the cuLibrary functions.
    program = build.program("handle_reuse", build.driver(), "-Wl,-z,lazy")
    assert kerntap.record([program, way]).calls == {"first": 2, "second": 3}


@pytest.mark.parametrize("release", RELEASES)
def test_lookups_give_the_same_answers(kerntap, build, release):
    kerntap.install(release)
    links = [build.library("chain_link", f'-DLABEL="{label}"') for label in ["one", "two", "sibling"]]
    plugin = build.library("plugin", f"-Wl,--enable-new-dtags,-rpath,{links[2].parent}")
    command = [build.program("lookups"), plugin]
    env = {"LD_PRELOAD": f"{links[0]}:{links[1]}"}

    expected = kerntap.bare(command, env=env).stdout
    assert "one\ntwo\n" in expected
    assert "finds_itself() = 1" in expected
    assert "finds_sibling() = 1" in expected
    assert kerntap.record(command, env=env).stdout == expected


def test_our_hooks_do_not_make_cuda_seem_present(kerntap, build):
    trace = kerntap.record([build.program("probes_for_cuda")])
    assert trace.stdout == "default: 0\nnext: 0\nglobal: 0\n"


def test_errno_is_kept(kerntap, build, mode):
    assert kerntap.record([build.program("keeps_errno", build.driver())]).calls == {"kernel": 5000}
