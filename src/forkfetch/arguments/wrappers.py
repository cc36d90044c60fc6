"""What a decorator's wrapper does with the function that it wraps, as far as its source shows."""

import ast
import contextlib
import functools
import inspect
import textwrap
from types import CodeType, FunctionType
from typing import Any, NamedTuple

_Function = ast.FunctionDef | ast.AsyncFunctionDef


class Added(NamedTuple):
    leading: int
    keywords: frozenset[str]


def enclosed(function: object) -> dict[str, Any]:
    """The variables that it uses of the functions round it."""
    found = {}
    if type(function) is FunctionType:  # A proxy passes isinstance, and shows the closure of what it wraps.
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # Not assigned yet.
                found[name] = cell.cell_contents
    return found


@functools.cache
def _parsed(code: CodeType) -> _Function | None:
    try:
        written = ast.parse(textwrap.dedent(inspect.getsource(code))).body[0]
    except (OSError, SyntaxError, TypeError):
        return None
    return written if isinstance(written, _Function) and written.name == code.co_name else None


class Wrapper:
    """A function, an object with `__call__`, or one of wrapt's. Without its source, nothing is known of it."""

    def __init__(self, wrapper: Any, wrapped: object) -> None:
        is_wrapt = type(wrapper) is not FunctionType and hasattr(wrapper, "_self_wrapper")
        is_object = not is_wrapt and type(wrapper) is not FunctionType
        self.function = wrapper._self_wrapper if is_wrapt else type(wrapper).__call__ if is_object else wrapper
        written = _parsed(self.function.__code__) if type(self.function) is FunctionType else None
        self._nodes = [] if written is None else list(ast.walk(written))
        takes = written.args if written else ast.arguments([], [], None, [], [], None, [])
        self._positional = [*takes.posonlyargs, *takes.args][is_object:]
        self._named = [*self._positional, *takes.kwonlyargs]
        self._args, self._kwargs = (each.arg if each else None for each in (takes.vararg, takes.kwarg))
        variables = enclosed(wrapper)
        if is_object:
            variables = {f"self.{name}": value for name, value in getattr(wrapper, "__dict__", {}).items()}
        elif is_wrapt and len(self._named) == 4:
            callee, _, self._args, self._kwargs = (parameter.arg for parameter in self._named)
            variables, self._positional, self._named = {callee: wrapped}, [], []
        calls = (node for node in self._nodes if isinstance(node, ast.Call))
        self._calls = [call for call in calls if variables.get(ast.unparse(call.func)) is wrapped]

    def _uses(self, *names: str | None) -> list[ast.Name]:
        return [node for node in self._nodes if isinstance(node, ast.Name) and node.id in names]

    def _added_in(self, call: ast.Call) -> Added | None:
        spread = [ast.unparse(each) for each in call.args if isinstance(each, ast.Starred)]
        spread += [ast.unparse(keyword) for keyword in call.keywords if keyword.arg is None]
        if spread != [f"*{self._args}", f"**{self._kwargs}"] or not isinstance(call.args[-1], ast.Starred):
            return None
        return Added(len(call.args) - 1, frozenset(keyword.arg for keyword in call.keywords if keyword.arg))

    @property
    def added(self) -> Added | None:
        """None unless all that it does with its arguments is to pass them on, always in the same way."""
        ways = set(map(self._added_in, self._calls))
        is_untouched = not self._named and len(self._uses(self._args, self._kwargs)) == 2 * len(self._calls)
        return ways.pop() if len(ways) == 1 and is_untouched else None

    @property
    def moves_arguments(self) -> bool:
        """True if it is seen to pass other positional arguments than it takes."""
        names = [parameter.arg for parameter in self._positional]
        own = [*names, f"*{self._args}"] if self._args else names
        is_rebound = any(isinstance(use.ctx, ast.Store) for use in self._uses(*names, self._args))
        return is_rebound or any(list(map(ast.unparse, call.args)) != own for call in self._calls)

    @property
    def drops_result(self) -> bool:
        """True if it calls what it wraps, and each time as a statement of its own."""
        statements = {node.value for node in self._nodes if isinstance(node, ast.Expr)}
        return bool(self._calls) and set(self._calls) <= statements

    @property
    def own_annotations(self) -> dict[str, str]:
        """As they are written, since functools.wraps has replaced them."""
        return {each.arg: ast.unparse(each.annotation) for each in self._named if each.annotation}
