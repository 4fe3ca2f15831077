"""kerntap and a real Docker engine, with the fake driver in the image."""

import os
import re
import shutil
import signal
import uuid

import pytest
from harness import BINARY, Recording, need, wait_until
from images import ALICE, LABEL, Contents, docker

pytestmark = pytest.mark.usefixtures("start_container")
RUN = ["docker", "run", "--rm", "--network=none"]
TEN = {"kernel": 10}
INSIDE = f"--volume={BINARY}:/kerntap:ro"


@pytest.fixture
def other_tool(build):
    return f"--volume={build.library('other_tool')}:/opt/other.so:ro"


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--read-only", "--cap-drop=ALL", "--security-opt", "no-new-privileges", "-u", "4242:4242"],
        ["--init", "-ie", "A=B", "-w/tmp"],
    ],
)
def test_docker_run_is_followed(kerntap, image, flags):
    kerntap.env["TMPDIR"] = str(kerntap.folder)
    recording = kerntap.record([*RUN, *flags, image, "sh", "-c", "umask 077; program && program; exit 3"], status=3)
    assert recording.stdout == "ready\nready\n"
    assert recording.calls == {"kernel": 20}
    assert recording.notes == []
    assert recording.health["complete"]
    assert recording.health["mode"] == "trace"
    assert recording.path.stat().st_uid == os.getuid()
    assert not list(kerntap.folder.glob("kerntap-*"))


def test_the_image_keeps_its_entrypoint_user_environment_and_preload(kerntap, contents, other_tool):
    script = '#!/bin/sh\necho $$ $(id -u) $GREETING $(grep -c other.so /proc/self/maps)\nexec "$@"\n'
    contents = contents.without("nothing")
    contents.file("/bin/entry", script)
    image = contents.image(
        'ENTRYPOINT ["entry"]', 'CMD ["program"]', "USER alice", "ENV GREETING=hello LD_PRELOAD=/opt/other.so"
    )
    command = ["docker", "container", *RUN[1:], other_tool, image]
    recording = kerntap.record(command)
    assert recording.stdout == kerntap.bare(command).stdout
    assert re.match(rf"1 {ALICE} hello [1-9]", recording.stdout)
    assert recording.calls == TEN


@pytest.mark.parametrize("flags", [["-e", "LD_PRELOAD=/opt/other.so"], ["--env-file", "variables"]])
def test_a_preload_on_the_command_line_is_kept(kerntap, image, other_tool, flags):
    (kerntap.folder / "variables").write_text("# a comment\r\n  LD_PRELOAD=/opt/other.so\r\n")
    recording = kerntap.record([*RUN, other_tool, *flags, image, "sh", "-c", "program; echo $LD_PRELOAD"])
    assert recording.stdout.endswith("libkerntap.so:/opt/other.so\n")
    assert recording.calls == TEN


@pytest.mark.parametrize("verb", ["run", "exec"])
def test_a_terminal_and_its_ctrl_c_reach_the_program(kerntap, image, start_container, verb):
    command = [*RUN, "-it", image] if verb == "run" else ["docker", "exec", "-it", start_container()]
    ours, theirs = os.openpty()
    launcher = kerntap.start("-o", "out.ktap", *command, "program", "wait", stdin=theirs)
    wait_until(lambda: "ready" in launcher.stdout)
    os.write(ours, b"\x03")
    assert Recording(kerntap, kerntap.folder / "out.ktap", launcher.finish(7)).calls["kernel"] == 10
    os.close(ours)
    os.close(theirs)


def test_a_signal_for_kerntap_reaches_the_container(kerntap, image):
    launcher = kerntap.start("-o", "out.ktap", *RUN, image, "program", "wait")
    wait_until(lambda: launcher.stdout)
    os.kill(launcher.pid, signal.SIGTERM)
    assert Recording(kerntap, kerntap.folder / "out.ktap", launcher.finish(7)).health["complete"]


@pytest.mark.parametrize("verb", ["run", "exec"])
def test_a_duration_ends_in_a_trace_while_the_container_runs_on(kerntap, image, start_container, verb):
    name = start_container() if verb == "exec" else f"{LABEL}-{uuid.uuid4().hex}"
    command = [*RUN, "--name", name, image] if verb == "run" else ["docker", "exec", name]
    launcher = kerntap.start("-o", "out.ktap", "--duration", "0.3", *command, "program", "wait")
    wait_until((kerntap.folder / "out.ktap").exists)
    trace = kerntap.trace("out.ktap")
    assert trace.health["complete"]
    assert trace.calls["later"] > 0
    docker("kill", name)
    launcher.finish(None)


def test_a_kept_container_starts_again_and_records_nothing(kerntap, image):
    kerntap.env["TMPDIR"] = str(kerntap.folder)
    name = f"{LABEL}-{uuid.uuid4().hex}"
    assert kerntap.record(["docker", "run", "--network=none", "--name", name, image, "program"]).calls == TEN
    again = kerntap.bare(["docker", "start", "--attach", name])
    assert (again.stdout, again.stderr) == ("ready\n", "")
    assert not list(kerntap.folder.glob("kerntap-*/parts/*"))


def test_links_that_the_container_leaves_among_the_parts_are_passed_over(kerntap, image):
    (kerntap.folder / "private").write_text("not for the trace " * 10)
    script = f"program; ln -s {kerntap.folder}/private $KERNTAP_FOLDER/1-1.ktap"
    recording = kerntap.record([*RUN, image, "sh", "-c", script])
    assert recording.calls == TEN
    assert b"not for the trace" not in recording.path.read_bytes()


@pytest.mark.parametrize("flags", [[], ["--read-only", "--cap-drop=ALL", f"--user={ALICE}"]])
def test_docker_exec_is_followed(kerntap, start_container, other_tool, flags):
    name = start_container(*flags, other_tool, "--env=LD_PRELOAD=/opt/other.so")
    script = "umask 077; program && program; echo $(id -u) $A ${LD_PRELOAD##*:}; exit 3"
    recording = kerntap.record(["docker", "exec", "-e", "A=B", name, "sh", "-c", script], status=3)
    assert recording.stdout == f"ready\nready\n{ALICE if flags else 0} B /opt/other.so\n"
    assert recording.calls == {"kernel": 20}
    assert recording.health["complete"]
    assert recording.notes == []
    left = docker("exec", name, "ls", "-A", "/", "/dev", "/dev/shm", "/tmp", "/var/tmp").split()
    assert [entry.startswith(".kerntap-0-") for entry in left if "kerntap" in entry] == [True]
    assert kerntap.files() == ["out.ktap"]


def test_docker_exec_needs_no_shell(kerntap, contents, start_container):
    name = start_container(image=contents.without("sh").image())
    assert kerntap.record(["docker", "exec", name, "program"]).calls == TEN


def test_what_docker_exec_recorded_outlives_the_container(kerntap, start_container):
    name = start_container("--rm")
    launcher = kerntap.start("-o", "out.ktap", "docker", "exec", name, "program", "wait")
    wait_until(lambda: sum(part.stat().st_size for part in kerntap.folder.glob("*.parts/*.part")) > 2000)
    docker("kill", name)
    recording = Recording(kerntap, kerntap.folder / "out.ktap", launcher.finish(None))
    assert recording.calls["kernel"] == 10
    assert not recording.health["complete"]


def test_a_killed_launcher_leaves_the_container_clean_and_running(kerntap, start_container):
    name = start_container()
    launcher = kerntap.start("docker", "exec", name, "program", "wait")
    wait_until(lambda: launcher.stdout)
    os.kill(launcher.pid, signal.SIGKILL)
    wait_until(lambda: docker("exec", name, "ls", "/var/tmp") == "")
    assert "program" in docker("exec", name, "sh", "-c", "cat /proc/[0-9]*/comm")


def test_as_pid_1_it_reaps_orphans_and_passes_on_docker_stop(kerntap, start_container):
    script = "(sleep 0.01 &); exec program wait"
    name = start_container(
        INSIDE, f"-v{kerntap.folder}:/out", command=["/kerntap", "-o/out/out.ktap", "sh", "-c", script]
    )
    wait_until(lambda: docker("logs", name) == "ready")
    wait_until(lambda: "sleep" not in docker("exec", name, "sh", "-c", "cat /proc/[0-9]*/comm", check=False))
    docker("stop", name)
    assert docker("wait", name) == "7"
    assert kerntap.trace("out.ktap").health["complete"]


def test_as_pid_1_it_ends_with_the_status_of_a_killed_program(kerntap, image):
    kerntap.bare([*RUN, INSIDE, image, "/kerntap", "sh", "-c", "program; kill -TERM $$"], status=128 + signal.SIGTERM)


@pytest.mark.parametrize("how", ["pid", "container", "exec"])
def test_attach_reaches_into_a_container(kerntap, start_container, how):
    need(os.geteuid() == 0, "root")
    flags = ["--read-only", "--cap-drop=ALL", f"--user={ALICE}"]
    name = start_container(*flags) if how == "exec" else start_container(*flags, command=["program", "wait"])
    if how == "exec":
        target = kerntap.start_bare(["docker", "exec", name, "program", "wait"])
    wait_until(lambda: target.stdout if how == "exec" else docker("logs", name))
    which = [docker("inspect", "--format={{.State.Pid}}", name)] if how == "pid" else ["--container", name]
    kerntap.run("attach", *which, "--duration=0.3", "-o", "out.ktap")
    assert kerntap.trace("out.ktap").calls["later"] > 0


def test_a_container_that_is_not_there_or_not_running_is_refused(kerntap, start_container):
    name = start_container(command=["id"])
    docker("wait", name)
    assert "is exited\n  try: docker start" in kerntap.run("attach", "--container", name, status=2).stderr
    assert "there is no container" in kerntap.run("docker", "exec", f"{name}-not", "id", status=125).stderr
    assert "there is no image" in kerntap.run("docker", "run", "--pull=never", f"{name}-not", status=125).stderr
    assert kerntap.files() == []


@pytest.mark.parametrize(
    ("command", "recipe"),
    [
        ("docker compose up", "docker compose run --rm -v"),
        ("docker-compose up", "docker-compose run --rm -v"),
        ("docker run -itd image", "the same command without -d"),
        ("docker exec --detach name program", "kerntap attach --sudo --container"),
        ("docker start -a name", "kerntap docker run IMAGE"),
        ("docker run --rm", "kerntap docker run IMAGE"),
        ("docker run --brand-new image program", "--NAME=VALUE"),
    ],
)
def test_a_form_that_cannot_be_followed_gets_a_recipe(kerntap, command, recipe):
    assert recipe in kerntap.run(*command.split(), status=125).stderr
    assert kerntap.files() == []


@pytest.fixture
def stand_in(kerntap):
    """A client that logs its arguments, and does what the script says before it calls the real one."""

    def write(script):
        path = kerntap.folder / "docker"
        path.write_text(f'#!/bin/sh\necho "$@" >>log\n{script}\nexec {shutil.which("docker")} "$@"\n')
        path.chmod(0o755)
        return path

    return write


@pytest.mark.parametrize(
    ("flags", "env"), [(["-H", "tcp://127.0.0.1:9"], {}), ([], {"DOCKER_HOST": "tcp://127.0.0.1:9"})]
)
def test_a_remote_engine_gets_a_recipe_and_no_connection(kerntap, stand_in, flags, env):
    client = stand_in('case "$*" in *"context inspect"*) ;; *) exit 1 ;; esac')
    finished = kerntap.run(client, *flags, "run", "image", status=125, env=env)
    assert "the remote Docker engine at tcp://127.0.0.1:9" in finished.stderr
    assert "ssh -t HOST ./kerntap docker run" in finished.stderr


def test_a_missing_image_is_pulled_first(kerntap, image, stand_in):
    client = stand_in(f'[ "$1" = pull ] && set -- tag {image} "$3"')
    assert kerntap.record([client, *RUN[1:], f"{image}-new", "program"]).calls == TEN


def test_the_recipe_for_compose_works(kerntap, image):
    need(shutil.which("docker-compose"), "docker-compose")
    (kerntap.folder / "docker-compose.yml").write_text(
        f"services:\n  app:\n    image: {image}\n    entrypoint: [id]\n    network_mode: none\n"
    )
    recipe = re.search(r"try: (.*)", kerntap.run("docker-compose", "up", status=125).stderr)[1]
    kerntap.bare(["sh", "-c", recipe.replace("SERVICE", "app").replace("COMMAND", "program")])
    assert kerntap.trace("trace.ktap").calls == TEN


def test_an_image_that_cannot_load_the_library_is_refused_before_it_starts(kerntap, contents, start_container):
    image = contents.without("libc.so.6").image()
    finished = kerntap.run(*RUN, image, "program", status=125)
    assert "the image cannot load this build of kerntap" in finished.stderr
    assert "libc.so.6" in finished.stderr


def test_an_image_without_glibc_still_runs(kerntap, build, start_container):
    contents = Contents()
    contents.copy(build.standalone("hello", "-static"), "/bin/hello")
    image = contents.image()
    finished = kerntap.run(*RUN, image, "hello")
    assert finished.stdout == kerntap.bare([*RUN, image, "hello"]).stdout
    assert "the image has no glibc" in finished.stderr


def test_an_empty_recording_says_why(kerntap, image):
    assert "try: docker run --gpus all" in kerntap.run(*RUN, image, "id").stderr
    assert "was not found" in kerntap.run(*RUN, image, "nothing", status=127).stderr


def test_nvprof_follows_docker_run(kerntap, image):
    output = kerntap.run("nvprof", "--csv", *RUN, image, "program").stderr
    assert re.search(r'^"GPU activities",100.000000,[\d.]+,10,.*"kernel"$', output, re.MULTILINE)


def test_a_user_on_the_command_line_prevails_over_the_images_unknown_one(kerntap, contents, start_container):
    assert kerntap.record([*RUN, f"--user={ALICE}", contents.image("USER stranger"), "program"]).calls == TEN


@pytest.mark.parametrize(("verb", "step"), [("run", "run"), ("exec", "cp")])
def test_an_interrupt_while_it_prepares_leaves_nothing_behind(kerntap, image, start_container, stand_in, verb, step):
    name, kerntap.env["TMPDIR"] = start_container(), str(kerntap.folder)
    client = stand_in(f'[ "$1" = {step} ] && kill -INT $PPID')
    words = [*RUN[1:], image] if verb == "run" else ["exec", name]
    assert kerntap.run(client, *words, "program", status=-signal.SIGINT).stdout == ""
    assert [file for file in kerntap.files() if not file.startswith(".kerntap-")] == ["docker", "log"]
    assert not re.search(r"kerntap-[0-9a-f]{16}", docker("exec", name, "ls", "-A", "/"))
