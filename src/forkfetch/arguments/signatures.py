"""What a job's callable takes, through its decorators, and what it runs in the end."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from inspect import Parameter, Signature
from types import FunctionType, MethodType
from typing import Any

from forkfetch.arguments.wrappers import Wrapper

_DEEPEST = 100
ANY_CALL = Signature([Parameter("args", Parameter.VAR_POSITIONAL), Parameter("kwargs", Parameter.VAR_KEYWORD)])


def signature(function: Callable[..., Any], *, follow_wrapped: bool = True) -> Signature:
    if sys.version_info >= (3, 14):  # Where annotations are evaluated here, and may name what is not defined.
        from annotationlib import Format

        return inspect.signature(function, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF)
    return inspect.signature(function, follow_wrapped=follow_wrapped)


def is_wrapper(layer: object) -> bool:
    return hasattr(layer, "__wrapped__") and type(layer) is not MethodType


def _inside(layer: Any) -> Any:
    if type(layer) is MethodType:  # By type here and below, since a proxy passes for what it wraps.
        return layer.__func__
    if isinstance(layer, functools.partial):
        return layer.func
    if hasattr(layer, "__wrapped__"):
        return layer.__wrapped__
    call = getattr(type(layer), "__call__", None)  # noqa: B004
    return call.__get__(layer) if inspect.isfunction(call) and not inspect.isclass(layer) else None


def layers(function: Callable[..., Any]) -> Iterator[Any]:
    """From the callable itself, through its decorators and partials, to the function that was written."""
    for _ in range(_DEEPEST):
        yield function
        if (function := _inside(function)) is None:
            return


def _given(inner: Signature, leading: int, keywords: dict[str, Any]) -> Signature:
    """What is left to pass. Raises ValueError if those do not fit."""

    def function() -> None: ...

    function.__signature__ = inner  # type: ignore[attr-defined]
    return inspect.signature(functools.partial(function, *range(leading), **keywords))


def effective(function: Any) -> tuple[Signature, Signature | None]:
    """The parameters that its callers' arguments go to.

    If a decorator may change the arguments on their way there, the second is what that decorator takes.
    """
    inner = _inside(function)
    if inner is None or "__signature__" in getattr(function, "__dict__", ()):
        return signature(function), None
    parameters, outer = effective(inner)
    if type(function) is MethodType:
        leading, keywords = 1, {}
    elif isinstance(function, functools.partial):
        leading, keywords = len(function.args), function.keywords
    elif not hasattr(function, "__wrapped__"):
        return parameters, outer
    elif added := Wrapper(function, inner).added:
        leading, keywords = added.leading, dict.fromkeys(added.keywords, Parameter.empty)
    else:
        return parameters, _own_signature(function)

    def rest(whole: Signature) -> Signature:
        left = _given(whole, leading, keywords)
        return left.replace(
            parameters=[each for name, each in left.parameters.items() if keywords.get(name) is not Parameter.empty]
        )

    try:
        return rest(parameters), outer and rest(outer)
    except ValueError:
        if outer is None and isinstance(function, functools.partial):
            raise TypeError(f"The arguments of {function!r} do not fit {parameters}.") from None
        return parameters, ANY_CALL  # Something on the way may take what the function does not.


def _own_signature(wrapper: Any) -> Signature:
    if type(wrapper) is FunctionType:
        return signature(wrapper, follow_wrapped=False)
    call = type(wrapper).__call__
    return signature(MethodType(call, wrapper), follow_wrapped=False) if type(call) is FunctionType else ANY_CALL
