"""Nothing imports this in a worker."""

from django.tasks import task


@task(backend="immediate")
def greet(name):
    return f"Hello, {name}"
