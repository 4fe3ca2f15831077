"""Shell completions and the man page."""

import re

import pytest


def test_the_man_page_has_every_option_of_every_subcommand(kerntap):
    page = kerntap.run("manpage").stdout.replace("\\-", "-")
    sections = dict(re.findall(r'^\.SH "KERNTAP (\w+)"\n(.*?)(?=^\.SH|\Z)', page, re.MULTILINE | re.DOTALL))
    listed = re.findall(r"^  (\w+)  ", kerntap.run("--help").stdout, re.MULTILINE)
    assert [name.lower() for name in sections] == [name for name in listed if name != "help"]
    for name, section in sections.items():
        options = re.findall(r"^ {2,6}(?:-\w, )?(--[\w-]+)", kerntap.run(name.lower(), "--help").stdout, re.MULTILINE)
        assert options
        assert [option for option in options if option not in section] == []


def test_the_help_of_each_subcommand_begins_with_what_it_does(kerntap):
    listing = kerntap.run("--help").stdout.split("Subcommands:\n")[1].split("\n\n")[0]
    listed = dict(re.findall(r"^  (\w+)  +(.*(?:\n   .*)*)", listing, re.MULTILINE))
    del listed["help"]
    assert "run" in listed
    for name, description in listed.items():
        assert kerntap.run(name, "--help").stdout.split("\n\n")[0].split() == description.split()


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("rep", "report"),
        ("dem", "demo"),
        ("--sha", "--shapes"),
        ("--mode sa", "sample"),
        ("report --view lay", "layers"),
    ],
)
def test_bash_completes(kerntap, typed, offered):
    (kerntap.folder / "kerntap.bash").write_text(kerntap.run("completions", "bash").stdout)
    script = f"""
        source kerntap.bash
        COMP_WORDS=(kerntap {typed})
        COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _kerntap kerntap "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"
        echo "${{COMPREPLY[@]}}"
    """
    assert kerntap.bare(["bash", "-c", script]).stdout.split() == [offered]


def test_an_unknown_shell_is_refused_with_the_known_ones(kerntap):
    assert "zsh" in kerntap.run("completions", "csh", status=2).stderr
