"""Prints what a program can rely on in whichever forkfetch it imports, one fact a line.

A later release must print every one of these lines, and may add its own.
"""

import dataclasses
import importlib
import inspect
import sys
import typing
from importlib.metadata import distribution
from unittest import mock

import click

import forkfetch

MODULES = ("", ".admin", ".admin.web", ".django", ".django.tasks", ".master", ".testing")
MADE_BY_FORKFETCH = {"Capture", "Handle", "Job", "JobContext", "JobInfo"}  # Their constructors are private.
PROTOCOLS = ("__call__", "__enter__", "__exit__")


def of_signature(name, function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    variadic = [each for each in parameters if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    required = [each.name for each in parameters if each.default is each.empty and each not in variadic]
    yield f"{name} requires {required}"
    yield f"{name} is {'async' if inspect.iscoroutinefunction(function) else 'plain'}"
    for position, each in enumerate(parameters):
        if each in variadic:
            yield f"{name} takes any {each.kind.description} argument"
            continue
        if each.kind is not each.KEYWORD_ONLY:
            yield f"{name} takes {each.name} at {position}"
        if each.kind is not each.POSITIONAL_ONLY:
            yield f"{name} takes {each.name} by keyword"
        if each.default is not each.empty:
            yield f"{name} defaults {each.name} to {each.default!r}"


def of_class(name, kind):
    if issubclass(kind, BaseException):
        yield from (f"{name} is a {base.__name__}" for base in kind.__mro__)
    if kind.__name__ not in MADE_BY_FORKFETCH and inspect.isfunction(kind.__init__):
        yield from of_signature(name, kind.__init__)
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    for member in {*dir(kind), *fields}:
        if not member.startswith("_") or (member in PROTOCOLS and member in vars(kind)):
            yield f"{name} has {member}"
            if inspect.isfunction(method := inspect.getattr_static(kind, member, None)):
                yield from of_signature(f"{name}.{member}", method)


def of_modules():
    # django.tasks is in Django 6, which needs a newer Python than forkfetch does. Only its names matter here.
    for name in ("", ".backends", ".backends.base", ".base", ".exceptions"):
        sys.modules[f"django.tasks{name}"] = mock.Mock(BaseTaskBackend=object)
    sys.modules["django.utils.json"] = mock.Mock()
    for suffix in MODULES:
        module = importlib.import_module(f"forkfetch{suffix}")
        for short in module.__all__:
            name, value = f"{module.__name__}.{short}", getattr(module, short)
            yield f"{name} exists"
            yield from (f"{name} may be {choice}" for choice in typing.get_args(value))
            if inspect.isclass(value):
                yield from of_class(name, value)
            elif inspect.isfunction(value):
                yield from of_signature(name, value)


def of_job_options():
    """`@app.job` takes them as **options, and names them all when it is given another."""
    try:
        forkfetch.App().job(lambda: None, unheard_of=1)
    except TypeError as error:
        yield from (f"a job has the option {name}" for name in str(error).split("It has ")[1].strip(".").split(", "))


def of_command(name, command):
    yield f"{name} requires {[each.name for each in command.params if each.required]}"
    for each in command.params:
        for spelling in each.opts:
            yield f"{name} {spelling} takes {0 if getattr(each, 'is_flag', False) else each.nargs}"
            yield from (f"{name} {spelling} may be {choice}" for choice in getattr(each.type, "choices", ()))
    if isinstance(command, click.Group):
        for word, subcommand in command.commands.items():
            yield from of_command(f"{name} {word}", subcommand)


def of_entry_points():
    for entry in distribution("forkfetch").entry_points:
        if entry.group == "console_scripts":
            yield from of_command(entry.name, entry.load())
        else:
            yield from (f"{entry.group} has {name}" for name in vars(entry.load()) if name.startswith("forkfetch_"))


def of_routes():
    for route in importlib.import_module("forkfetch.admin.web").dashboard("redis://unused.invalid").routes:
        yield from (f"the dashboard serves {method} {route.path}" for method in getattr(route, "methods", ["GET"]))


if __name__ == "__main__":
    print(forkfetch.__file__, *of_modules(), *of_job_options(), *of_entry_points(), *of_routes(), sep="\n")
