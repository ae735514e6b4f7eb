"""Find the Pythons that a setup.py refuses with a plain test of `sys.version_info`."""

import ast
import re
import warnings
from collections.abc import Iterator

from tfmatrix._compat.tables import TABLES
from tfmatrix._core.versions import Version, numbers
from tfmatrix._project.setup_program import COMPARISONS

_LENGTHS = {"sys.version_info": 3, "sys.version_info[:3]": 3, "sys.version_info[:2]": 2, "sys.version_info[0:2]": 2}
_LAST_PATCH = 99


def _value(node: ast.expr, python: Version) -> object:
    """Evaluate a test as this Python would. Raises ValueError if it depends on anything else."""
    match node:
        case ast.UnaryOp(ast.Not(), operand):
            return not _value(operand, python)
        case ast.BoolOp(ast.And(), operands):
            return all(_value(one, python) for one in operands)
        case ast.BoolOp(ast.Or(), operands):
            return any(_value(one, python) for one in operands)
        case ast.Compare(left, comparisons, others) if all(type(one) in COMPARISONS for one in comparisons):
            values = [_value(one, python) for one in (left, *others)]
            return all(COMPARISONS[type(one)](*values[at : at + 2]) for at, one in enumerate(comparisons))
    length = _LENGTHS.get(ast.unparse(node))
    if length:
        return (*numbers(python), _LAST_PATCH)[:length]
    return ast.literal_eval(node)


def _stops(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Raise) or bool(re.match(r"(sys\.)?exit\(", ast.unparse(statement)))


def _refusing_tests(program: ast.Module) -> Iterator[ast.expr]:
    for statement in program.body:
        match statement:
            case ast.If(test, body) if "sys.version_info" in ast.unparse(test) and any(map(_stops, body)):
                yield test
            case ast.Assert(test) if "sys.version_info" in ast.unparse(test):
                yield ast.UnaryOp(ast.Not(), test)


def refused_pythons(source: str) -> list[Version]:
    with warnings.catch_warnings(action="ignore"):  # about escapes in the project's strings
        program = ast.parse(source)
    refused = set()
    for test in _refusing_tests(program):
        try:
            refused |= {python for python in TABLES.obtainable["python"] if _value(test, python)}
        except (ValueError, TypeError):
            continue
    return sorted(refused)
