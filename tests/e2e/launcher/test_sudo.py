"""The three ways through sudo, as an ordinary user with the real sudo, in a container."""

import json
import os
import shutil
import signal
import subprocess
import textwrap

import pytest
from harness import BINARY, PYTHON, need, wait_until
from images import ALICE, BOB, PYTHON_MOUNT, docker

FORMS = ["sudo /opt/kerntap {}", "/opt/kerntap {} sudo", "/opt/kerntap --sudo {}"]
TEN = {"kernel": 10}
every_form = pytest.mark.parametrize("form", FORMS)


class Machine:
    """A container, in which alice may use sudo and bob may not."""

    def __init__(self, kerntap, name):
        self.kerntap, self.name = kerntap, name

    def start(self, script, user="alice", flags=(), **options):
        command = ["docker", "exec", *flags, "-u", user, "-w", "/home/alice", self.name, "sh", "-ec"]
        return self.kerntap.start_bare([*command, textwrap.dedent(script)], **options)

    def run(self, script, status=0, **options):
        return self.start(script, **options).finish(status)

    def owner(self, path):
        return self.run(f"stat -c %u:%g '{path}'", user="root").stdout.strip()

    def trace(self, path="out.ktap"):
        copy = self.run(f"cat '{path}'", user="root").stdout.encode(errors="surrogateescape")
        (self.kerntap.folder / "copy.ktap").write_bytes(copy)
        return self.kerntap.trace("copy.ktap")


@pytest.fixture
def boot(kerntap, start_container):
    need(shutil.which("sudo"), "sudo")
    mounts = [f"--volume={BINARY}:/mnt/kerntap:ro", *[PYTHON_MOUNT] * (not PYTHON.startswith("/usr/bin"))]

    def boot(*flags):
        machine = Machine(kerntap, start_container("--hostname=localhost", *mounts, *flags))
        machine.run("cp /mnt/kerntap /opt/kerntap; chmod 755 /opt/kerntap", user="root")
        return machine

    return boot


@pytest.fixture
def machine(boot):
    return boot()


@every_form
def test_each_form_records_as_root_for_the_user(machine, form):
    finished = machine.run(form.format("-o out.ktap") + " sh -c 'id -u; program; exit 3'", status=3)
    assert finished.stdout == "0\nready\n"
    assert "10 kernels, none lost" in finished.stderr
    assert "out.ktap" in finished.stderr
    assert machine.trace().calls == TEN
    assert machine.owner("out.ktap") == f"{ALICE}:{ALICE}"
    assert machine.run("ls -A . /var/tmp").stdout.split() == [".:", "out.ktap", "/var/tmp:"]


def test_sudo_does_scrub_the_environment(machine):
    assert machine.run("A=B LD_LIBRARY_PATH=/opt sudo env | grep -cE '^(A|LD_.*)='", status=1).stdout == "0\n"


def test_sudo_keeps_the_virtualenv_and_the_other_forms_say_so(machine):
    need(not PYTHON.startswith("/usr/bin"), "a Python outside /usr, to mount")
    machine.run(f"""
        {PYTHON} -m venv --without-pip 'my env'
        cp /opt/fakegpu.py my\\ env/lib/python3*/site-packages/
        cp /opt/kerntap 'my env/bin/'
        echo 'import os, sys, fakegpu; fakegpu.launch("kernel", count=10); print(sys.prefix, os.getuid())' >train.py
    """)
    activate = "PATH='/home/alice/my env/bin':$PATH; "
    assert machine.run(activate + "kerntap --sudo -o out.ktap python train.py").stdout == "/home/alice/my env 0\n"
    assert machine.trace().column("kernels", "calls") == TEN
    assert machine.trace().rows("lines")[0]["file"].endswith("train.py")
    for command in ("kerntap sudo python train.py", "sudo 'my env/bin/kerntap' python train.py"):
        assert "try: kerntap --sudo python train.py" in machine.run(activate + command, status=127).stderr


def test_only_the_flag_keeps_variables_and_descriptors(machine):
    machine.run("echo three >3; echo nine >9")
    script = """sh -c 'echo "$A" $LD_LIBRARY_PATH $HOME $SUDO_USER; cat /dev/fd/3 /dev/fd/9; cat <&4' 3<3 4<3 9<9"""
    variables = "export A='a \"b' LD_LIBRARY_PATH=/opt; "
    kept = machine.run(f"{variables} /opt/kerntap --sudo {script}").stdout
    assert kept == 'a "b /opt /home/alice alice\nthree\nnine\nthree\n'
    scrubbed = machine.run(f"{variables} /opt/kerntap sudo {script}", status=None).stdout
    assert scrubbed == machine.run(f"{variables} sudo {script}", status=None).stdout == " /root alice\n"


@every_form
def test_root_loads_and_records_only_where_no_other_user_can_interfere(machine, form):
    machine.run("mkdir /tmp/bobs", user="bob")
    script = "sh -c 'stat -c \"%u %a %n\" $CUDA_INJECTION64_PATH $KERNTAP_FOLDER'"
    for place in ("/tmp/bobs", "/home/alice"):
        command = form.format("").replace("sudo /opt", f"sudo TMPDIR={place} /opt")
        library, folder = machine.run(f"TMPDIR={place} {command} {script}").stdout.splitlines()
        assert library.startswith("0 755 /tmp/.kerntap-0-")
        assert folder.startswith("0 700 /var/tmp/kerntap-")


@every_form
def test_root_writes_through_no_link(machine, form):
    machine.run("mkdir /srv; echo precious >/srv/file", user="root")
    machine.run("ln -s /srv linked; ln -s /srv/file out.ktap")
    refused = machine.run(form.format("-f -o linked/file") + " program", status=125)
    assert "Permission denied" in refused.stderr
    assert not refused.stdout
    machine.run(form.format("-f -o out.ktap") + " program")
    assert machine.run("cat /srv/*").stdout == "precious\n"
    assert machine.trace().calls == TEN


def test_sudo_kerntap_gives_away_what_it_writes_in_roots_folder_and_uses_the_users_groups(machine):
    machine.run("mkdir /srv /team; chown bob:team /team; chmod 770 /team", user="root")
    for path in ("/srv/out.ktap", "/team/out.ktap"):
        machine.run(f"sudo /opt/kerntap -o {path} program")
        assert machine.owner(path) == f"{ALICE}:{ALICE}"


def test_exports_belong_to_the_user(machine):
    machine.run("mkdir /srv", user="root")
    machine.run("ln -s /srv linked; /opt/kerntap -o out.ktap program")
    export = "sudo /opt/kerntap export out.ktap --to"
    for place in ("/home/alice/mine", "/srv"):
        machine.run(f"""
            mkdir -p {place}
            {export} sqlite -o {place}/out.sqlite
            {export} chrome -o {place}/chrome/
            {export} parquet -o {place}/fleet --append
            {export} parquet -o {place}/fleet -f
            {export} parquet -o {place}/fleet -f --append
        """)
        owners = machine.run(
            f"cd {place}; stat -c %u:%g * chrome/* fleet/* fleet/*/* fleet/*/*/* fleet/*/*/*/*"
        ).stdout.split()
        assert set(owners) == {f"{ALICE}:{ALICE}"}
    assert "Permission denied" in machine.run(f"{export} parquet -o linked/other", status=2).stderr


def test_root_is_not_asked_to_run_a_kerntap_that_another_user_could_change(machine):
    machine.run("cp /opt/kerntap /home/bob/", user="bob")
    assert (
        'another user can modify "/home/bob/kerntap"' in machine.run("/home/bob/kerntap --sudo id", status=125).stderr
    )


def test_root_loads_no_libcupti_that_another_user_could_change(machine):
    wheel = "/home/{}/env/lib/python3.12/site-packages/nvidia/cu13/lib"
    for user in ("alice", "bob"):
        machine.run(f"mkdir -p {wheel.format(user)}; cp /lib/libcupti.so.13 {wheel.format(user)}", user=user)
    machine.run("rm /lib/libcupti.so.13", user="root")
    machine.run("VIRTUAL_ENV=/home/alice/env /opt/kerntap --sudo -o out.ktap program")
    assert machine.trace().health["mode"] == "trace"
    machine.run("VIRTUAL_ENV=/home/bob/env /opt/kerntap --sudo -fo out.ktap program")
    assert machine.trace().health["mode"] == "sample"
    assert "another user can modify" in machine.trace().message("no-cupti")


@every_form
def test_a_noexec_temporary_folder_a_read_only_home_and_spaces(boot, form):
    mounts = ["/tmp:noexec,mode=1777", "/var/tmp:noexec,mode=1777", "/home/alice:ro,mode=755", "/root:ro,mode=700"]
    machine = boot(*(f"--tmpfs={mount}" for mount in mounts))
    machine.run("mkdir '/my work'; chown alice '/my work'; cp /opt/kerntap /bin/program '/my work'", user="root")
    command = form.format("-o 'my trace.ktap'").replace("/opt/kerntap", "'/my work/kerntap'")
    machine.run(f"cd '/my work'; {command} '/my work/program'")
    assert machine.trace("/my work/my trace.ktap").calls == TEN


def test_a_user_whose_only_place_for_programs_has_a_space_still_records(boot):
    mounts = ["/tmp:noexec,mode=1777", "/var/tmp:noexec,mode=1777", "/home/alice:ro,mode=755"]
    machine = boot(*(f"--tmpfs={mount}" for mount in mounts))
    machine.run("mkdir '/my work'; chown alice '/my work'", user="root")
    machine.run("cd '/my work'; /opt/kerntap -o out.ktap sh -c 'cd /; program'")
    assert machine.trace("/my work/out.ktap").calls == TEN


def test_a_full_temporary_folder_is_named_and_loses_nothing(boot):
    machine = boot("--tmpfs=/var/tmp:size=16m,mode=1777")
    script = "program; cat /dev/zero >/var/tmp/filler"
    refusal = machine.run(f"/opt/kerntap --sudo -o out.ktap sh -c '{script}'", status=None).stderr
    assert "in the temporary folder: No space left on device" in refusal
    assert "the data recorded so far was kept: sudo /opt/kerntap report" in refusal
    report = machine.run("sudo /opt/kerntap report /var/tmp/kerntap-*.parts --view kernels --format json").stdout
    assert [row["calls"] for row in json.loads(report)["rows"]] == [10]


def test_sudos_own_options_are_kept(machine):
    finished = machine.run("/opt/kerntap -o out.ktap sudo -nu bob A=B -- sh -c 'echo $(id -u) $A; program'")
    assert finished.stdout == f"{BOB} B\nready\n"
    assert machine.owner("out.ktap") == f"{ALICE}:{ALICE}"
    machine.run("/opt/kerntap -o login.ktap sudo -i program")
    assert machine.trace("login.ktap").calls == TEN


@pytest.mark.parametrize("words", ["sudo -b program", "sudo -i", "sudo -l", "sudo -u nobody-here program"])
def test_a_sudo_that_cannot_be_followed_gets_a_recipe(machine, words):
    assert "\n  try: " in machine.run(f"/opt/kerntap {words}", status=125).stderr


def test_a_user_without_sudo_is_told_what_needs_no_root(machine):
    finished = machine.run("cd; /opt/kerntap sudo -n program", user="bob", status=125)
    assert "sudo did not start kerntap" in finished.stderr
    assert "--mode sample" in finished.stderr


def test_a_signal_for_the_users_kerntap_reaches_roots_program(machine):
    launcher = machine.start("echo $$ >pid; exec /opt/kerntap --sudo -o out.ktap program wait")
    wait_until(lambda: launcher.stdout)
    machine.run(f"kill -{signal.SIGTERM.value} $(cat pid)")
    launcher.finish(7)
    assert machine.trace().health["complete"]


@every_form
def test_ctrl_c_on_a_terminal_ends_in_a_report(machine, form):
    ours, theirs = os.openpty()
    launcher = machine.start("exec " + form.format("-o out.ktap") + " program wait", flags=["-it"], stdin=theirs)
    wait_until(lambda: "ready" in launcher.stdout)
    os.write(ours, b"\x03")
    assert "none lost" in launcher.finish(7).stdout
    os.close(ours)
    os.close(theirs)


def test_attach_goes_through_sudo(boot):
    machine = boot("--cap-add=SYS_PTRACE")
    target = machine.start("echo $$; exec program wait", user="bob")
    wait_until(lambda: "ready" in target.stdout)
    attach = f"/opt/kerntap attach {target.stdout.split()[0]} --duration 0.3 -o out.ktap"
    assert "it belongs to the user bob" in machine.run(attach, status=2).stderr
    machine.run(f"{attach} --sudo")
    assert machine.trace().calls["later"] > 0
    assert machine.owner("out.ktap") == f"{ALICE}:{ALICE}"


@every_form
def test_sudo_docker_records_what_runs_inside(boot, image, tmp_path, form):
    """alice's machine has the engine's socket, which only root may use, and shares a folder with the engine."""
    client = shutil.which("docker")
    need(os.geteuid() == 0, "root")
    need(
        "not a dynamic" in subprocess.run(["ldd", client], capture_output=True, text=True, check=False).stderr,
        "a static Docker client",
    )
    socket = docker("context", "inspect", "--format={{.Endpoints.docker.Host}}").removeprefix("unix://")
    machine = boot(f"-v{client}:/bin/docker:ro", f"-v{socket}:/var/run/docker.sock", f"-v{tmp_path}:{tmp_path}")
    machine.run(f"echo TMPDIR={tmp_path} >/etc/more; echo Defaults env_file=/etc/more >>/etc/sudoers", user="root")
    command = f"docker run --rm --network=none {image} program"
    assert "try: sudo /opt/kerntap docker run" in machine.run(f"/opt/kerntap {command}", status=125).stderr
    machine.run(f"TMPDIR={tmp_path} {form.format('-o out.ktap')} {command}")
    assert machine.trace().calls == TEN
    assert machine.owner("out.ktap") == f"{ALICE}:{ALICE}"


@pytest.mark.parametrize("form", ["sudo /opt/nvprof {}", "/opt/nvprof {} sudo", "/opt/kerntap nvprof --sudo {}"])
def test_nvprof_records_as_root_for_the_user(machine, form):
    machine.run("cp /opt/kerntap /opt/nvprof", user="root")
    finished = machine.run(form.format("--log-file log") + " sh -c 'id -u; program; exit 3'", status=3)
    assert (finished.stdout, finished.stderr) == ("0\nready\n", "")
    assert machine.run("grep -c 'GPU activities: .* 10 .* kernel$' log").stdout == "1\n"
    assert machine.owner("log") == f"{ALICE}:{ALICE}"
    assert machine.run("ls -A . /var/tmp").stdout.split() == [".:", "log", "/var/tmp:"]


def test_a_child_that_changes_its_user_through_sudo_is_named_as_missed(machine):
    finished = machine.run("/opt/kerntap --sudo sh -c 'program; sudo -u bob program'")
    assert "kerntap: program is not recorded" in finished.stderr
