"""Every option that the README and docs/ name exists."""

import re
from pathlib import Path

import pytest
import typer

from pixpoint.cli import app

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
OPTION = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
OTHER_PROGRAMS = re.compile(r"\b(dask|sbatch|tensorboard|pip|uv|pytest) ")
OTHER_PROGRAMS_OPTIONS = {"--no-nanny"}  # named in prose, without the program


def get_options(command):
    return {"--help"} | {option for parameter in command.params for option in parameter.opts + parameter.secondary_opts}


CLI = typer.main.get_command(app)
OPTIONS_BY_PROGRAM = {name: get_options(command) for name, command in CLI.commands.items()}
OPTIONS_BY_PROGRAM |= {path.name: set(OPTION.findall(path.read_text())) for path in ROOT.glob("speed/*.py")}
CLI_OPTIONS = get_options(CLI).union(*(OPTIONS_BY_PROGRAM[name] for name in CLI.commands))


def find_unknown_options(markdown):
    """Return the options in `markdown` that the preceding command or script (else every command) does not accept."""
    blocks = markdown.replace("\\\n", " ").split("```")
    snippets = [line for block in blocks[1::2] for line in block.splitlines()]
    snippets += [span for prose in blocks[::2] for span in prose.split("`")[1::2]]
    unknown_options = []
    for snippet in snippets:
        words = re.split(r"[ /]", snippet.partition("--")[0])
        program = next((word for word in words if word in OPTIONS_BY_PROGRAM), None)
        if not OTHER_PROGRAMS.search(snippet):
            known_options = OPTIONS_BY_PROGRAM.get(program, CLI_OPTIONS | OTHER_PROGRAMS_OPTIONS)
            unknown_options += [(option, snippet) for option in OPTION.findall(snippet) if option not in known_options]
    return unknown_options


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_documented_options_exist(page):
    assert find_unknown_options(page.read_text(encoding="utf-8")) == []


def test_unknown_and_misplaced_options_are_found():
    markdown = "Give `--no-such` or `--per`.\n```sh\npixpoint map --cloud a.laz --per rig\n```\n"
    assert [option for option, _ in find_unknown_options(markdown)] == ["--per", "--no-such"]
