# From the root of the checkout:
#   docker build -f examples/deploy/Dockerfile -t my-workers .
#   docker run --stop-timeout 30 -e REDIS_URL my-workers
# Docker's own stop timeout is 10 s, which is shorter than --shutdown-timeout.

# The full image has the C compiler that the build needs.
FROM python:3.13 AS build
COPY pyproject.toml setup.py README.md LICENSE /forkfetch/
COPY src /forkfetch/src
RUN python -m venv /venv && /venv/bin/pip install --no-cache-dir "/forkfetch[metrics]"

FROM python:3.13-slim
COPY --from=build /venv /venv
ENV PATH=/venv/bin:$PATH
WORKDIR /app
COPY examples/deploy/jobs.py .
USER 65534
EXPOSE 9394
# The master is PID 1, and needs no init process.
CMD ["forkfetch", "--shutdown-timeout", "25", "--http", "0.0.0.0:9394", "--log-format", "json", "jobs"]
