from pathlib import Path

INSTALLED_APPS = ["forkfetch.django", "shop"]
FORKFETCH = {"WORKERS": 2}  # Optional. With no REDIS_URL here, the environment's applies.

DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": Path(__file__).parents[1] / "db.sqlite3"}}
DEBUG = True
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
EMAIL_BACKEND = "django.core.mail.backends.console.EmailBackend"
ROOT_URLCONF = "project.urls"
SECRET_KEY = "only for this example"
