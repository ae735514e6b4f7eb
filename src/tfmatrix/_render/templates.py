"""Render our Dockerfile templates, and the blocks of a user's template that extends one."""

import json
import shlex
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment

from tfmatrix._core.errors import InputError
from tfmatrix._core.paths import DOCKERFILES

CELL_TEMPLATE = "cell.Dockerfile.j2"
HELPER_TEMPLATE = "helper.Dockerfile.j2"
BLOCKS = ("stages", "stack", "image", "start")
"""The blocks that a user's template may override."""

_ENCODING = "utf-8-sig"
_MAX_TEXT = 1_000_000


class _Loader(jinja2.FileSystemLoader):
    """A template loader that follows no link out of the template's directory, and notes what it reads."""

    def __init__(self, folders: Sequence[Path]) -> None:
        super().__init__(folders, _ENCODING)
        self.read: set[Path] = set()

    def get_source(self, environment: jinja2.Environment, template: str) -> tuple[str, str, Callable[[], bool]]:
        for folder in map(Path, self.searchpath):
            path = folder / template
            if path.is_file():
                if not path.resolve().is_relative_to(folder.resolve()) or path.stat().st_size > _MAX_TEXT:
                    raise SecurityError(f"{template} leads out of {folder}, or has over {_MAX_TEXT:,} bytes")
                self.read.add(path)
                break
        return super().get_source(environment, template)


class _Sandbox(SandboxedEnvironment):
    """A template comes with a repository, and runs on the host."""

    intercepted_binops = frozenset(["*", "**"])

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        sizes = [abs(one) if isinstance(one, int | float) else len(one) for one in (left, right)]
        repeats = not all(isinstance(one, int | float) for one in (left, right))
        if (repeats and sizes[0] * sizes[1] > _MAX_TEXT) or (operator == "**" and sizes[1] > 100):
            raise SecurityError(f"the result of {operator} is too large")
        return super().call_binop(context, operator, left, right)


@cache
def _environment(*more_folders: Path) -> jinja2.Environment:
    environment = _Sandbox(
        loader=_Loader([DOCKERFILES, *more_folders]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.filters |= {"quoted": json.dumps, "shell_words": shlex.join, "literal": shlex.quote}
    return environment


def files_read_for(path: Path) -> list[Path]:
    """Return a user's template, and those that it has included so far."""
    loader = _environment(path.absolute().parent).loader
    assert isinstance(loader, _Loader)
    return [path, *loader.read]


def _render(template: jinja2.Template, values: Mapping[str, object]) -> tuple[str, dict[str, str]]:
    """Return the rendered text, with a line `BLOCK name` in place of each block, and the text of each block."""
    texts = dict.fromkeys(BLOCKS, "")

    def set_apart(name: str) -> Callable[[Context], Iterator[str]]:
        def block(context: Context) -> Iterator[str]:
            override = context.blocks[name][1]
            texts[name] = "".join(override(context)).strip()
            yield f"BLOCK {name}\n"

        return block

    context = template.new_context(dict(values))
    for name in BLOCKS:
        context.blocks.setdefault(name, []).insert(0, set_apart(name))
    try:
        return "".join(template.root_render_func(context)), texts
    except Exception:
        template.environment.handle_exception()  # this puts the template's lines in the traceback


def _lost_text(tree: nodes.Template) -> Iterator[tuple[int, str]]:
    """Yield the line and a message for each part of a template that Jinja would drop without a word."""
    parent = tree.find(nodes.Extends)
    if not parent:
        yield 1, f'it must start with {{% extends "{CELL_TEMPLATE}" %}}'
        return
    extends_ours = parent.template == nodes.Const(CELL_TEMPLATE)
    for node in tree.body:
        if isinstance(node, nodes.Block) and extends_ours and node.name not in BLOCKS:
            hint = "".join(f" (did you mean {close}?)" for close in get_close_matches(node.name, BLOCKS, n=1))
            yield node.lineno, f"there is no block {node.name}{hint}; there are {', '.join(BLOCKS)}"
        elif isinstance(node, nodes.Output):
            for line in _lines_with_text(node):
                yield line, "text outside a block would be lost"


def _lines_with_text(output: nodes.Output) -> Iterator[int]:
    for part in output.nodes:
        if not isinstance(part, nodes.TemplateData):
            yield part.lineno
            continue
        for number, line in enumerate(part.data.split("\n"), part.lineno):
            if line.strip() and not line.strip().startswith("#"):
                yield number


@cache
def _users_template(path: Path) -> jinja2.Template:
    """Load a user's template by its path, so that it may have the same name as the template that it extends."""
    environment = _environment(path.parent)
    if not path.is_file() or path.stat().st_size > _MAX_TEXT:
        raise InputError(f"{path}: a template is a file of at most {_MAX_TEXT:,} bytes.")
    tree = environment.parse(path.read_text(_ENCODING), filename=str(path))
    problems = [f"{path}:{line}: {problem}." for line, problem in _lost_text(tree)]
    if problems:
        raise InputError("\n".join(problems))
    return jinja2.FileSystemLoader(path.parent, _ENCODING).load(environment, path.name, environment.globals)


def render_own(name: str, values: Mapping[str, object]) -> tuple[str, dict[str, str]]:
    """Return our template's text, with a line `BLOCK name` in place of each block, and the text of each block."""
    return _render(_environment().get_template(name), values)


def render_users_blocks(path: Path, values: Mapping[str, object]) -> dict[str, str]:
    """Return the text of each block. The rest is dropped, as a template can change the values that it is made from."""
    try:
        return _render(_users_template(path.absolute()), values)[1]
    except InputError:
        raise
    except jinja2.TemplateSyntaxError as error:
        raise InputError(f"{error.filename or path}:{error.lineno}: {error.message}") from error
    except UnicodeError as error:
        raise InputError(f"{path}, or a template that it includes, is not UTF-8; save it as UTF-8.") from error
    except Exception as error:  # a template can raise anything, and Jinja puts its lines in the traceback
        frames = [(Path(frame.filename), frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
        theirs = [(file, line) for file, line in frames if file.suffix != ".py" and file.parent != DOCKERFILES]
        file, line = theirs[-1] if theirs else (path, 1)
        if isinstance(error, jinja2.TemplateNotFound):
            said = f"there is no template {error.name}"
        else:
            said = str(error)
        raise InputError(f"{file}:{line}: {said}") from error
