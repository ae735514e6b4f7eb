"""What a setup.py passes to setup(), as far as that can be told without running it.

None stands for a value that only running it would give. A list that holds a None has unknown items too.
"""

import ast
import operator
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

_BUDGET = 2_000_000
"""The most items and characters that a setup.py may compute."""
_ON_LINUX = {
    **dict.fromkeys(("sys.platform", "_platform"), "linux"),
    **dict.fromkeys(("sys.version_info[0]", "sys.version_info.major"), 3),
    "os.name": "posix",
    "platform.system()": "Linux",
    "platform.machine()": "x86_64",
}
COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda one, among: one in among,
    ast.NotIn: lambda one, among: one not in among,
}
_OF_TEXT = ("split", "splitlines", "strip", "lower", "startswith", "endswith")
_ADDING = ("append", "extend", "insert")
_CHANGING = ("remove", "pop", "clear", "update", "setdefault", "add", "discard")


class _TooLargeError(Exception):
    pass


def _is_setup(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "attr", getattr(node.func, "id", "")) == "setup"


def _has(node: ast.AST, *kinds: type) -> bool:
    return any(isinstance(part, kinds) for part in ast.walk(node))


def _is_known(value: Any) -> bool:
    return value is not None and not (isinstance(value, list | dict) and None in value)


class _Reader:
    def __init__(self) -> None:
        self.names: dict[str, Any] = {"__name__": "__main__"}
        self._left = _BUDGET

    def _spend(self, value: Any) -> Any:
        self._left -= 1 + (len(value) if isinstance(value, str | list | dict) else 0)
        if self._left < 0:
            raise _TooLargeError
        return value

    def value(self, node: ast.AST | None) -> Any:
        with suppress(TypeError, ValueError, KeyError, IndexError, AttributeError):
            return self._spend(self._value(node))
        return None

    def _test(self, node: ast.AST) -> bool | None:
        found = self.value(node)
        if not _is_known(found):
            return None
        return bool(found)

    def _value(self, node: ast.AST | None) -> Any:
        value = self.value
        match node:
            case ast.Constant(constant):
                return constant
            case ast.Name(name):
                return self.names.get(name)
            case (
                ast.Attribute(ast.Name() | ast.Attribute(ast.Name()))
                | ast.Call(ast.Attribute(ast.Name()), [])
                | ast.Subscript(ast.Attribute(ast.Name()), ast.Constant())
            ) if ast.unparse(node) in _ON_LINUX:
                return _ON_LINUX[ast.unparse(node)]
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                parts = (self._items(one.value) if isinstance(one, ast.Starred) else [value(one)] for one in items)
                return [item for part in parts for item in part]
            case ast.Dict(keys, values):
                return {value(key): value(one) for key, one in zip(keys, values, strict=True)}
            case ast.Call(ast.Name("dict"), [], keywords):
                return {keyword.arg: value(keyword.value) for keyword in keywords}
            case ast.Call(ast.Attribute(text, method), arguments, []) if method in _OF_TEXT:
                given = [value(argument) for argument in arguments]
                if None in given:
                    return None
                return getattr(value(text) + "", method)(*given)
            case ast.Call(ast.Attribute(ast.Constant(str(text)), "format"), [argument]) if text.count("{") == 1:
                return text.replace("{0}", "{}").replace("{}", value(argument))
            case ast.Subscript(whole, key):
                return value(whole)[value(key)]
            case ast.BinOp(left, ast.Add(), right):
                both = value(left), value(right)
                if list in map(type, both):
                    return [item for one in both for item in (one if isinstance(one, list) else [None])]
                return both[0] + both[1]
            case ast.BinOp(ast.Constant(str(text)), ast.Mod(), right) if text.count("%") == text.count("%s") == 1:
                return text.replace("%s", value(right))
            case ast.JoinedStr(parts):
                return "".join(value(part.value if isinstance(part, ast.FormattedValue) else part) for part in parts)
            case ast.IfExp(test, one, other) if (holds := self._test(test)) is not None:
                return value(one if holds else other)
            case ast.Compare(left, [comparison], [right]):
                one = value(left)
                other = value(right)
                if isinstance(one, str | int) and _is_known(other):
                    return COMPARISONS[type(comparison)](one, other)
                return None
            case ast.UnaryOp(ast.Not(), operand):
                holds = self._test(operand)
                if holds is None:
                    return None
                return not holds
            case ast.BoolOp(kind, operands):
                deciding = isinstance(kind, ast.Or)
                tests = [self._test(operand) for operand in operands]
                if deciding in tests and not all(isinstance(one, ast.Compare | ast.Call) for one in operands):
                    return None  # `a or b` is a value, and not only true
                if deciding in tests:
                    return deciding
                return None if None in tests else not deciding
        return None

    def _items(self, node: ast.AST) -> list[Any]:
        found = self.value(node)
        if isinstance(found, list):
            return list(found)
        return [None]

    def _forget(self, target: ast.AST) -> None:
        """Forget a value under every name that it has."""
        found = self.value(target)
        if isinstance(found, list):
            found[:] = [None]
        elif isinstance(found, dict):
            found[None] = None

    def _doubt(self, statement: ast.AST) -> None:
        """Forget what a statement could change, if it may not run or does something that is not followed here."""
        extended = {id(node.target) for node in ast.walk(statement) if isinstance(node, ast.AugAssign)}
        for node in ast.walk(statement):
            match node:
                case ast.Call(ast.Attribute(target, method)) if method in _ADDING:
                    self._extend(target, [None])
                case ast.Call(ast.Attribute(target, method)) if method in _CHANGING:
                    self._forget(target)
                case ast.Expr(ast.Call(ast.Name(function), arguments)) if function != "print":
                    for argument in arguments:
                        self._extend(argument, [None])
                case ast.Name() | ast.Subscript() if id(node) in extended and isinstance(self.value(node), list):
                    self._extend(node, [None])
                case ast.Name(name, ast.Store()):
                    self.names[name] = None
                case ast.Subscript(whole, key, ast.Store() | ast.Del()):
                    found = self.value(whole)
                    if isinstance(found, dict) and isinstance(name := self.value(key), str):
                        found[name] = None
                    else:
                        self._forget(whole)

    def _extend(self, target: ast.AST, items: list[Any]) -> None:
        found = self.value(target)
        if isinstance(found, list):
            found += items

    def run(self, statements: Sequence[ast.stmt]) -> None:
        value = self.value
        for statement in statements:
            match statement:
                case ast.Assign([ast.Name(name)], new) | ast.AnnAssign(ast.Name(name), _, new):
                    self._doubt(new or ast.Pass())
                    self.names[name] = value(new)
                case ast.Assign([ast.Subscript(whole, ast.Constant(key))], new) if isinstance(value(whole), dict):
                    value(whole)[key] = value(new)
                case ast.AugAssign(target, ast.Add(), more) | ast.Expr(
                    ast.Call(ast.Attribute(target, "extend"), [more])
                ) if isinstance(value(target), list):
                    self._extend(target, self._items(more))
                case ast.Expr(ast.Call(ast.Attribute(target, "append" | "insert"), [*_, item])):
                    self._extend(target, [value(item)])
                case ast.If(test, body, orelse) if (holds := self._test(test)) is not None:
                    self.run(body if holds else orelse)
                case ast.For(ast.Name(name), over, body, []) if _is_known(self._items(over)) and not _has(
                    statement, ast.Break, ast.Continue
                ):
                    for item in self._items(over):
                        self.names[name] = item
                        self.run(body)
                case ast.With(items, body):
                    self._doubt(ast.Tuple([item.optional_vars for item in items if item.optional_vars]))
                    self.run(body)
                case ast.FunctionDef(body=body) if any(map(_is_setup, ast.walk(statement))):
                    self.run(body)
                case ast.FunctionDef() | ast.ClassDef():
                    for node in ast.walk(statement):  # its own names are no concern
                        if isinstance(node, ast.Expr) or (isinstance(node, ast.Assign) and _has(statement, ast.Global)):
                            self._doubt(node)
                case _:
                    self._doubt(statement)


def read_setup_call(source: str) -> tuple[dict[Any, Any], list[str]]:
    """Return the arguments, and every text in the program. The key None means that there may be other arguments."""
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source)
    texts = [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call) and _is_setup(node)]
    reader = _Reader()
    given: dict[Any, Any] = {} if len(calls) == 1 else {None: None}
    try:
        reader.run(tree.body)
        if calls:
            for keyword in calls[-1].keywords:
                found = reader.value(keyword.value)
                if keyword.arg:
                    given |= {keyword.arg: found}
                elif isinstance(found, dict):
                    given |= found
                else:
                    given |= {None: None}
    except _TooLargeError:
        return {None: None}, texts
    return given, texts
