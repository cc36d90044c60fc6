import os

SECRET_KEY = "for the benchmark"
INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    *os.environ.get("BENCH_DJANGO_APPS", "").split(),
]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
FORKFETCH = {"REDIS_URL": os.environ["BENCH_REDIS_URL"], "INCLUDE": ["benchmarks.apps.forkfetch_django_app"]}
