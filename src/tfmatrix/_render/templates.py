"""Fill the blocks of our Dockerfile template, or of a user's that extends it."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.exceptions import SecurityError
from jinja2.sandbox import SandboxedEnvironment

from tfmatrix._core.errors import InputError
from tfmatrix._core.paths import DOCKERFILES

CELL_TEMPLATE = "cell.Dockerfile.j2"

_ENCODING = "utf-8-sig"
_MAX_TEXT = 1_000_000


class _Loader(jinja2.FileSystemLoader):
    """Follows no link out of the template's folder, and notes what it reads."""

    def __init__(self, folders: Sequence[Path]) -> None:
        super().__init__(folders, _ENCODING)
        self.read: set[Path] = set()

    def get_source(self, environment: jinja2.Environment, template: str) -> tuple[str, str, Callable[[], bool]]:
        for folder in map(Path, self.searchpath):
            if (path := folder / template).is_file():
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
    environment.filters |= {"save_as": _save_as}
    return environment


def files_read_for(path: Path) -> list[Path]:
    """A user's template, and those that it has included so far."""
    loader = _environment(path.absolute().parent).loader
    assert isinstance(loader, _Loader)
    return [path, *loader.read]


def _save_as(text: str, name: str, texts: dict[str, str]) -> str:
    return texts.setdefault(name, text.strip())


def _texts(template: jinja2.Template, values: dict[str, object]) -> dict[str, str]:
    texts: dict[str, str] = {}
    template.render(values, _texts=texts)
    return texts


def _lost_text(tree: nodes.Template) -> Iterator[tuple[int, str]]:
    """What Jinja would drop without a word."""
    parent = tree.find(nodes.Extends)
    if not parent:
        yield 1, f'it must start with {{% extends "{CELL_TEMPLATE}" %}}'
        return
    blocks = _environment().get_template(CELL_TEMPLATE).blocks
    for node in tree.body:
        if isinstance(node, nodes.Block) and parent.template == nodes.Const(CELL_TEMPLATE) and node.name not in blocks:
            hint = "".join(f" (did you mean {close}?)" for close in get_close_matches(node.name, blocks, n=1))
            yield node.lineno, f"there is no block {node.name}{hint}; there are {', '.join(blocks)}"
        for part in node.nodes if isinstance(node, nodes.Output) else ():
            lines = part.data.split("\n") if isinstance(part, nodes.TemplateData) else ["{{"]
            stray = (at for at, line in enumerate(lines, part.lineno) if line.strip()[:1] not in ("", "#"))
            yield from ((at, "text outside a block would be lost") for at in stray)


@cache
def _users_template(path: Path) -> jinja2.Template:
    """It is loaded by its path, so it may have the same name as the template that it extends."""
    environment = _environment(path.parent)
    if not path.is_file() or path.stat().st_size > _MAX_TEXT:
        raise InputError(f"{path}: a template is a file of at most {_MAX_TEXT:,} bytes.")
    tree = environment.parse(path.read_text(_ENCODING), filename=str(path))
    if problems := [f"{path}:{line}: {problem}." for line, problem in _lost_text(tree)]:
        raise InputError("\n".join(problems))
    return jinja2.FileSystemLoader(path.parent, _ENCODING).load(environment, path.name, environment.globals)


def fill_blocks(path: Path | None, **values: object) -> dict[str, str]:
    """The text of each block, and of the heading. `path` is the user's template, if there is one."""
    if not path:
        return _texts(_environment().get_template(CELL_TEMPLATE), values)
    try:
        return _texts(_users_template(path.absolute()), values)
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
        said = f"there is no template {error.name}" if isinstance(error, jinja2.TemplateNotFound) else error
        raise InputError(f"{file}:{line}: {said}") from error
