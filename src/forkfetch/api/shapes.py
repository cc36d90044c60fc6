"""Functions that would seem to run as jobs and not do so: methods, generators, and some decorated ones."""

import contextlib
import inspect
import itertools
import sys
from collections.abc import Callable, Sequence
from typing import Any

from forkfetch.arguments import signatures, wrappers
from forkfetch.arguments.arguments import Arguments, fits

METHOD_FIX = "Declare a plain function that calls it, or pass app.job the method of an object: app.job(mailer.send)"


def is_generator(function: object) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def _wrappings(function: Callable[..., Any]) -> list[tuple[Any, Any]]:
    """Each of its layers with the next. One that takes `*args` may be a wrapper made without functools.wraps."""
    layers = list(signatures.layers(function))
    is_wrapper = inspect.isfunction(last := layers[-1]) and last.__code__.co_flags & inspect.CO_VARARGS
    held = wrappers.enclosed(last).values() if is_wrapper else ()
    return [*itertools.pairwise(layers), *((last, each) for each in held if inspect.isfunction(each))]


def is_async(function: Callable[..., Any]) -> bool:
    """Also for an object whose `__call__` is."""
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def declared_as(function: Callable[..., Any]) -> object:
    """What its own name is now bound to, in its module or class. None if that cannot be reached."""
    found: object = sys.modules.get(getattr(function, "__module__", ""))
    for name in getattr(function, "__qualname__", "<unnamed>").split("."):
        found = getattr(found, "__dict__", {}).get(name)
    return found


def class_if_method(function: Callable[..., Any], arguments: Arguments) -> str | None:
    """The name of its class, if it waits for a `self` or a `cls`."""
    owner = getattr(function, "__qualname__", "").rpartition(".")[0]
    is_in_class = owner and not owner.endswith("<locals>") and not inspect.ismethod(function)
    return owner if is_in_class and arguments.positional[:1] in (["self"], ["cls"]) else None


def is_unbound(function: Callable[..., Any], arguments: Arguments) -> bool:
    """Once its class is made. In a class that only groups functions, `cls` may be a parameter like any other."""
    declared = declared_as(function)
    is_plain = isinstance(declared, staticmethod) or (
        arguments.positional[:1] == ["cls"] and declared is not None and not isinstance(declared, classmethod)
    )
    return class_if_method(function, arguments) is not None and not is_plain


def refuse_shifted(
    function: Callable[..., Any], arguments: Arguments, args: Sequence[Any], kwargs: dict[str, Any]
) -> None:
    """A method's call that leaves out the object. One that gives something for it works, and only looks wrong."""
    if not (is_unbound(function, arguments) and fits(arguments.signature, (None, *args), kwargs)):
        return
    for first in args[:1]:
        classes = (first if isinstance(first, type) else type(first)).__mro__
        if first is None or class_if_method(function, arguments) in [cls.__qualname__ for cls in classes]:
            return
    raise TypeError(
        f"{arguments.job_name} is a method, and a job has no object or class to give it as "
        f"{arguments.positional[0]!r}. {METHOD_FIX}."
    )


class BodyCheck:
    """Tells from what a job has returned that its body never ran."""

    def __init__(self, function: Callable[..., Any]) -> None:
        wrappings = _wrappings(function)
        self._wraps_generator = any(is_generator(inner) for _, inner in wrappings)
        self._is_dropped = any(
            (is_generator(inner) or is_async(inner)) and wrappers.Wrapper(outer, inner).drops_result
            for outer, inner in wrappings
        )
        self.is_always_needed = self._wraps_generator or self._is_dropped

    def is_unrun_code(self, result: object) -> bool:
        """True for a generator or a function that the body has made. Raises TypeError if the body did not run."""
        if self._is_dropped:
            raise TypeError(
                "The job's body never ran: it is async or a generator, and its decorator drops what calling it gives. "
                "Have the decorator await it, or iterate over it."
            )
        if inspect.iscoroutine(result):
            result.close()
            raise TypeError(
                f"The job returned a call of {result.__qualname__}, which never ran. Put `await` before it."
            )
        is_context = isinstance(result, contextlib.AbstractContextManager | contextlib.AbstractAsyncContextManager)
        if not _is_unstarted(getattr(result, "gen", None) if is_context else result):
            return inspect.isfunction(result)
        if self._wraps_generator:
            raise TypeError(
                "The job's body never ran: it is a generator, and nothing iterates over it. "
                "Make it a plain function, with no `yield`."
            )
        return True


def _is_unstarted(value: object) -> bool:
    if inspect.isgenerator(value):
        return inspect.getgeneratorstate(value) == inspect.GEN_CREATED
    return inspect.isasyncgen(value) and value.ag_frame is not None
