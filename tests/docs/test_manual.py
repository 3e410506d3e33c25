"""The manual's links, source paths and reference pages agree with the code."""

import re
from pathlib import Path

import pytest
import typer
from pydantic import BaseModel

import ovd
from ovd.cli.app import app
from ovd.pipeline.config.schema import Settings

ROOT = Path(__file__).parents[2]
MARKDOWN_FILES = ["README.md", *sorted(str(path.relative_to(ROOT)) for path in (ROOT / "docs").rglob("*.md"))]
SOURCE_PATH = re.compile(r"`((?:ovd|ovd_model|pipeline|stages|tests|benchmarks|docs)/[^`\s]*)`")
PLACEHOLDER = re.compile(r"[A-Z]{4,}|toy_grid")  # in paths that the reader creates


def read_prose(markdown_file):
    """Return the text of `markdown_file` without its code blocks."""
    return re.sub(r"```.*?```", "", (ROOT / markdown_file).read_text(encoding="utf-8"), flags=re.DOTALL)


def list_anchors(markdown_file):
    """Return the anchors that GitHub derives from the headings of `markdown_file`."""
    headings = re.findall(r"^#+ (.+)$", read_prose(markdown_file), flags=re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def list_setting_keys(model, prefix=""):
    keys = []
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            keys += list_setting_keys(field.annotation, f"{prefix}{name}.")
        else:
            keys.append(prefix + name)
    return keys


def list_commands(command, name):
    """Return the name and the command object of each leaf below `command`."""
    if not hasattr(command, "commands"):
        return [(name, command)]
    return [leaf for key, child in command.commands.items() for leaf in list_commands(child, f"{name} {key}")]


@pytest.mark.parametrize("markdown_file", ["CHANGELOG.md", *MARKDOWN_FILES])
def test_relative_links_resolve(markdown_file):
    broken_links = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", read_prose(markdown_file)):
        relative_path, _, anchor = link.partition("#")
        target = (ROOT / markdown_file).parent / relative_path if relative_path else ROOT / markdown_file
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(link)
    assert broken_links == []


@pytest.mark.parametrize("markdown_file", MARKDOWN_FILES)
def test_source_paths_exist(markdown_file):
    paths = [path for path in SOURCE_PATH.findall(read_prose(markdown_file)) if not PLACEHOLDER.search(path)]
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_readme_links_to_every_page():
    readme = read_prose("README.md")
    assert [markdown_file for markdown_file in MARKDOWN_FILES[1:] if f"]({markdown_file})" not in readme] == []


def test_settings_page_defines_each_schema_key_once():
    _, definitions = read_prose("docs/reference/settings.md").split("\n## Objective\n")
    first_cells = re.findall(r"^\| (`[^|]+)\|", definitions, flags=re.MULTILINE)
    documented_keys = re.findall(r"`([^`]+)`", "".join(first_cells))
    assert sorted(documented_keys) == sorted(list_setting_keys(Settings))


def test_commands_page_lists_every_command_and_option():
    markdown_file = read_prose("docs/reference/commands.md")
    for name, command in list_commands(typer.main.get_command(app), "ovd"):
        assert f"| `{name}" in markdown_file
        options = [option for parameter in command.params for option in parameter.opts if option.startswith("--")]
        assert [option for option in options if f"`{option}`" not in markdown_file] == []


def test_api_page_lists_every_public_name():
    markdown_file = read_prose("docs/reference/api.md")
    assert [name for name in ovd.__all__ if not re.search(rf"`{name}[`(]", markdown_file)] == []
