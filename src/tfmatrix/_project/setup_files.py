"""setup.cfg, and setup.py. That is a program, so it is read as far as its plain values go, and never run."""

import ast
import configparser
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from tfmatrix._core.streams import read_text
from tfmatrix._project.needs import Mention, Needs
from tfmatrix._project.sources import place_in_words

_MAX_TEXT = 100_000


def _lines(value: object) -> list[str]:
    texts = value if isinstance(value, list) else [value]
    lines = (line.partition(" #")[0].strip() for text in texts if isinstance(text, str) for line in text.splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def _add(needs: Needs, given: dict[str, Any], extras: tuple[str, ...], path: Path) -> None:
    optional = given.get("extras_require") if isinstance(given.get("extras_require"), dict) else {}
    assert isinstance(optional, dict)
    conditional = [
        f"{line}; {key[1:]}" for key, lines in optional.items() if str(key).startswith(":") for line in _lines(lines)
    ]
    for link in _lines(given.get("dependency_links")):
        if egg := re.search(r"#egg=([\w.]+(?:-[A-Za-z]\w*)*)", link):
            needs.sources.add_elsewhere(egg[1], f"{place_in_words(link)}, in `dependency_links`")
        else:
            needs.sources.add_links(link, path.parent)
    needs.pythons += _lines(given.get("python_requires"))
    needs.add_each([*_lines(given.get("install_requires")), *conditional], path)
    needs.add_each((line for extra in extras for line in _lines(optional.get(extra))), path)
    needs.add_tensorflow_among((line for lines in optional.values() for line in _lines(lines)), path)


def setup_cfg(path: Path) -> dict[str, Any]:
    parser = configparser.RawConfigParser(strict=False)
    parser.read_string(read_text(path))
    metadata, options, extras = (
        dict(parser[s]) if s in parser else {} for s in ("metadata", "options", "options.extras_require")
    )
    return {key.replace("-", "_"): value for key, value in (metadata | options).items()} | {"extras_require": extras}


def read_setup_cfg(needs: Needs, path: Path, extras: tuple[str, ...]) -> list[Mention]:
    given = setup_cfg(path)
    files = (
        given.pop("install_requires")[5:].split(",") if given.get("install_requires", "").startswith("file:") else []
    )
    _add(needs, given, extras, path)
    return [Mention(path.parent / name.strip()) for name in files]


def _value(node: ast.AST | None, names: dict[str, Any]) -> Any:
    """None for whatever would have to be run."""
    result: Any = None
    with suppress(TypeError, ValueError, KeyError, IndexError):
        match node:
            case ast.Constant(value):
                result = value
            case ast.Name(name):
                result = names.get(name)
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                parts = [
                    _value(i.value, names) or [] if isinstance(i, ast.Starred) else [_value(i, names)] for i in items
                ]
                result = [item for part in parts for item in part]
            case ast.Dict(keys, values):
                result = {_value(key, names): _value(value, names) for key, value in zip(keys, values, strict=True)}
            case ast.Call(ast.Name("dict"), [], keywords):
                result = {keyword.arg: _value(keyword.value, names) for keyword in keywords}
            case ast.Call(ast.Attribute(text, "split" | "splitlines"), [] | [ast.Constant("\n")]):
                result = _lines(_value(text, names) + "")
            case ast.Call(ast.Attribute(ast.Constant(str(text)), "format"), [argument]):
                result = text.replace("{0}", "{}").replace("{}", _value(argument, names), 1)
            case ast.Subscript(whole, key):
                result = _value(whole, names)[_value(key, names)]
            case ast.BinOp(left, ast.Add(), right):
                both = _value(left, names), _value(right, names)
                result = [*(both[0] or ()), *(both[1] or ())] if list in map(type, both) else both[0] + both[1]
            case ast.BinOp(ast.Constant(str(text)), ast.Mod(), right):
                result = text.replace("%s", _value(right, names), 1)
            case ast.JoinedStr(parts):
                result = "".join(
                    _value(getattr(part, "value", part) if isinstance(part, ast.FormattedValue) else part, names)
                    for part in parts
                )
            case ast.IfExp(_, one, other):
                result = _value(other, names) or _value(one, names)
    return None if isinstance(result, str | list) and len(result) > _MAX_TEXT else result


def _assign(statements: list[ast.stmt], names: dict[str, Any]) -> None:
    """The statements that always run. Of an `if` with an `else`, the `else` is taken: it is the usual case."""
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                names[name] = _value(value, names)
            case ast.AugAssign(ast.Name(name) as target, ast.Add(), value):
                names[name] = _value(ast.BinOp(target, ast.Add(), value), names)
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name) as target, "append" | "extend" as method), [value])):
                names[name] = _value(
                    ast.BinOp(target, ast.Add(), ast.List([value]) if method == "append" else value), names
                )
            case ast.If(test, body, orelse):
                _assign(body if "__name__" in ast.dump(test) else orelse, names)
            case ast.FunctionDef(body=body) if "setup" in ast.dump(statement) and "install_requires" in ast.dump(
                statement
            ):
                _assign(body, names)


def setup_arguments(path: Path) -> tuple[dict[str, Any], list[Path]]:
    """What it passes to setup(), and the requirements files that it names."""
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(path.read_bytes())
    names: dict[str, Any] = {}
    _assign(tree.body, names)
    given: dict[str, Any] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and getattr(node.func, "attr", getattr(node.func, "id", "")) == "setup":
            for keyword in node.keywords:
                value = _value(keyword.value, names)
                given |= {keyword.arg: value} if keyword.arg else value if isinstance(value, dict) else {}
    texts = [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    files = [
        path.parent / text for text in texts if re.fullmatch(r"[\w./-]{0,60}req[\w./-]{0,60}\.(txt|in)", text, re.I)
    ]
    return given, sorted(filter(Path.is_file, files), key=lambda file: len(str(file)))


def read_setup_py(needs: Needs, path: Path, extras: tuple[str, ...]) -> list[Mention]:
    given, files = setup_arguments(path)
    _add(needs, given, extras, path)
    wanted = given.get("install_requires", "")
    computed = wanted is None or (isinstance(wanted, list) and (None in wanted or not wanted))
    if computed and not files and wanted != []:
        needs.leave_out(f"some in {path.name}", "they are computed when it runs (add them under `pip`)")
    return [Mention(file) for file in files[:1]] if computed else []
