"""Finding the App in MODULE[:ATTRIBUTE]."""

import importlib
import os
import sys
import traceback
from types import ModuleType

from forkfetch.api.app import App
from forkfetch.errors import ConfigError
from forkfetch.logs import logger, output
from forkfetch.redis.pool import Pool
from forkfetch.system.process_context import ProcessContext


def _import_failure(error: BaseException, target: str) -> ConfigError:
    frames = traceback.extract_tb(error.__traceback__)
    package = os.path.dirname(os.path.dirname(__file__))
    theirs = [frame for frame in frames if "importlib" not in frame.filename and package not in frame.filename]
    if isinstance(error, ModuleNotFoundError) and not theirs:
        return ConfigError(
            f"There is no module {error.name!r}, in {os.getcwd()} or installed. "
            "Check the name, and run forkfetch from your project's folder."
        )
    summary = "".join(traceback.format_exception_only(error)).strip().splitlines()[-1]
    details = "".join(traceback.format_exception(error)).rstrip()
    if type(error).__module__ == "django.core.exceptions":
        details += "\nIn a Django project, run `python manage.py forkfetch`."
    return ConfigError(f"Importing {target} raised {summary}\n{details}")


def _app_in(module: ModuleType, attribute: str) -> App:
    name = module.__name__
    if attribute:
        app = getattr(module, attribute, None)
        if not isinstance(app, App):
            raise ConfigError(f"{name}:{attribute} is not a forkfetch App. Name the variable that holds App().")
        return app
    # By type, because isinstance would wake lazy objects such as Django's settings.
    names = {value: key for key, value in vars(module).items() if issubclass(type(value), App)}
    if not names:
        raise ConfigError(f"There is no App in {name}. Add `app = forkfetch.App()` there, or import yours into it.")
    if len(names) > 1:
        choices = " or ".join(f"{name}:{key}" for key in names.values())
        raise ConfigError(f"There are several Apps in {name}. Choose one: {choices}.")
    return next(iter(names))  # type: ignore[no-any-return]


def module_name(target: str) -> str:
    name = target.partition(":")[0].strip().removeprefix("./").removesuffix(".py").replace("/", ".")
    if not name or name.startswith("."):
        raise ConfigError(f"{target!r} does not name a module. Write it as you would import it, like app.jobs.")
    return name


def look_in_current_folder() -> None:
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())


def load(target: App | str) -> App:
    """The app, with its `include` modules imported."""
    look_in_current_folder()
    if not isinstance(target, App):
        name, attribute = module_name(target), target.partition(":")[2]
        try:
            module = importlib.import_module(name)
        except (Exception, SystemExit) as error:
            raise _import_failure(error, name) from None
        target = _app_in(module, attribute.strip())
    try:
        target._import_included()
    except ConfigError:
        raise
    except (Exception, SystemExit) as error:
        raise _import_failure(error, "the app's include modules") from None
    return target


def load_in_child(context: ProcessContext) -> App:
    """The app, enqueueing to the Redis that this master serves."""
    app = context.target
    if not isinstance(app, App):
        with logger.leaving_root_to_app():
            app = load(app)
        logger.configure(context.settings.log_level, context.settings.log_format)
        output.keep_lines_whole()
    app._client.connections = Pool(context.address)
    return app
