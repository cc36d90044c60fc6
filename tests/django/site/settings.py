import json
import os

overrides = json.loads(os.environ.get("OVERRIDES", "{}"))
server = {
    "ENGINE": "django.db.backends.postgresql",
    "HOST": "127.0.0.1",
    "PORT": os.environ["SITE_POSTGRES_PORT"],
    "NAME": "postgres",
    "USER": "tests",
}

SECRET_KEY = "for tests"
DEBUG = True
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
INSTALLED_APPS = ["forkfetch.django", "shop"]
DATABASES = {"default": server | overrides.get("database", {}), "other": dict(server)}
FORKFETCH = {"REDIS_URL": os.environ["SITE_REDIS"], "WORKERS": 1} | overrides.get("forkfetch", {})

backend = {"BACKEND": "forkfetch.django.tasks.ForkfetchBackend"}
TASKS = {
    "default": backend | {"QUEUES": ["default", "mail"]},
    "patient": backend | {"OPTIONS": {"RETRIES": 1, "BACKOFF": lambda attempt, error: 0, "TIMEOUT": 2}},
    "immediate": {"BACKEND": "django.tasks.backends.immediate.ImmediateBackend"},
}
