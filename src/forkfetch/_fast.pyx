# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""The one way through a worker. Every job is read, decoded, admitted, called and settled by this loop."""

cimport cython
from cpython.contextvars cimport PyContext_CopyCurrent, PyContext_Enter, PyContext_Exit, PyContextVar_Set
from libc.stdint cimport int64_t
from libc.string cimport memcmp, strchr

from forkfetch.protocol._depth cimport nested_past
from forkfetch.system._atomics cimport load
from forkfetch.system._metrics cimport JobMetrics
from forkfetch.system._table cimport Cursor, Mark, Row, hash_of

import time
from inspect import isawaitable, iscoroutinefunction
from logging import WARNING
from urllib.parse import unquote

from forkfetch.api import hook_jobs, running
from forkfetch.api.context import JobContext
from forkfetch.errors import TIMED_OUT, WAS_CANCELLED, Expired, JobCancelled, JobTimeout, UnknownJob
from forkfetch.logs.logger import log_job
from forkfetch.protocol import payloads
from forkfetch.protocol.header import ASYNC_FORM, FIELD
from forkfetch.protocol.keys import HOOK_JOB, UNKEPT_RESULT
from forkfetch.protocol.payloads import Envelope, HeadedEnvelope, Payload, Unreadable
from forkfetch.worker.forks import exit_child

cdef extern from "<pthread.h>":
    int pthread_atfork(void (*prepare)() noexcept, void (*parent)() noexcept, void (*child)() noexcept)

cdef extern from *:
    """
    #include <structmember.h>
    #define ff_may_await(o) (PyGen_Check(o) || (Py_TYPE(o)->tp_as_async && Py_TYPE(o)->tp_as_async->am_await))
    #define ff_is_lazy(o) (PyGen_Check(o) || PyCoro_CheckExact(o) || PyAsyncGen_CheckExact(o) || PyFunction_Check(o))
    #define ff_read_field(field, o) PyMember_GetOne((const char *)o, ((PyMemberDescrObject *)field)->d_member)
    """
    bint may_await "ff_may_await"(object value)  # Spares nearly every result the slower isawaitable.
    bint is_lazy "ff_is_lazy"(object value)
    object read_field "ff_read_field"(object field, object value)  # Without looking the field up by its name.

cdef enum:
    SUCCEEDED = 0  # As in shared_state.Outcome.

ctypedef object (*Step)(Run, object)

cdef object current_run = running.current_run
cdef object decode_plain = payloads.decode_plain, decode_headed = payloads.decode_headed
cdef object NAME = Envelope.name, ARGS = Envelope.args, KWARGS = Envelope.kwargs
cdef object HEADER = HeadedEnvelope.forkfetch, RESULT_TTL = HeadedEnvelope.result_ttl
cdef bytes UNKEPT = UNKEPT_RESULT.encode()
cdef int64_t forks = 0


cdef void count_fork() noexcept:
    global forks
    forks += 1


pthread_atfork(NULL, NULL, count_fork)


cdef bint has_header_in_place(bytes text) noexcept:
    """It only chooses the decoder. One that is wrong fails, and the payload is then read the long way."""
    cdef const char *name_end = strchr(<const char *>text + 10, b'"') if len(text) > 10 else NULL
    if name_end == NULL or <const char *>text + len(text) - name_end < 15:
        return False
    return memcmp(name_end, <const char *>b'","forkfetch":"', 15) == 0


cpdef int64_t next_fetch_size(int64_t size, int64_t ran, int64_t elapsed_ns, int64_t span_ns, int64_t most) noexcept:
    """As many jobs as fit in the span, at most doubling, and growing only after a full fetch."""
    cdef int64_t fitting = span_ns * ran // max(elapsed_ns, 1)
    return max(1, min(fitting, 2 * size if ran == size else size, most))


@cython.final
cdef class Plan:
    """What the runs of one job need, worked out once from its definition."""

    cdef object definition, function, decode_positional, result_ttl
    cdef double timeout
    cdef bint has_options, has_limits, has_finish_hooks, checks_body
    cdef JobMetrics metrics
    cdef list middleware
    cdef set async_depths
    cdef object call_async
    cdef Plan async_form
    cdef bint only_awaits  # No plain middleware has to be suspended while it runs.

    def __init__(self, definition, middleware, double default_timeout, bint has_finish_hooks):
        self.middleware = [hook for hook in middleware if definition.is_async or not iscoroutinefunction(hook)]
        self.async_depths = {depth for depth, hook in enumerate(self.middleware) if iscoroutinefunction(hook)}
        self.only_awaits = definition.is_async and (not self.middleware or 0 in self.async_depths)
        if self.async_depths:
            from forkfetch.worker.async_middleware import call_from  # Here, so that no other app loads greenlet.
            self.call_async = call_from
        if definition.async_form not in (None, definition):
            self.async_form = Plan(definition.async_form, middleware, default_timeout, has_finish_hooks)
        self.definition = definition
        self.function = definition.function
        self.checks_body = definition.body_check.is_always_needed
        self.decode_positional = definition.arguments.decode_positional
        self.timeout = default_timeout if definition.timeout is None else definition.timeout
        self.result_ttl, self.has_finish_hooks = definition.result_ttl, has_finish_hooks
        self.has_limits = bool(definition.limits or definition.excludes_duplicates)
        self.has_options = bool(definition.result_ttl or definition.unique or definition.limits or has_finish_hooks)


@cython.final
@cython.freelist(2)
cdef class Run:
    """One run of one job. What it has not needed so far, it has not read."""

    cdef readonly Executor executor
    cdef readonly bytes text, stored_result
    cdef readonly str queue
    cdef readonly Py_UCS4 admitted  # Its letter in the reply to its fetch.
    cdef readonly str header_limits
    cdef readonly str token  # Empty or None, if its header has none.
    cdef str header_jid
    cdef readonly bint is_ordinary  # Its payload has no field that an Envelope refuses.
    cdef readonly bint lacks_own_ttl  # It keeps a result, though its producer did not know that.
    cdef readonly bint was_called, has_returned, timed_out
    cdef double own_timeout  # Its payload's, or 0.
    cdef public bint is_over  # Its job has returned or raised.
    cdef public bint is_unaware_of_kill  # Its processes were killed under it, so its return would be no success.
    cdef readonly object result_ttl
    cdef readonly bytes resumed_from  # The JSON of its checkpoint, once that is read.
    cdef Plan plan
    cdef bint may_expire
    cdef bint has_options  # Its definition or its payload asks for more than a call.
    cdef readonly object args, kwargs  # None until they are decoded.
    cdef public object result, wait_instead, additions
    cdef object args_text, kwargs_texts, _job, _job_context

    @property
    def definition(self):
        return None if self.plan is None else self.plan.definition

    @property
    def middleware(self):
        return self.plan.middleware

    @property
    def job(self):
        """Raises Unreadable."""
        if self._job is None:
            self._job = Payload(self.text)
        return self._job

    @property
    def job_context(self):
        if self._job_context is None:
            context = JobContext.__new__(JobContext)  # It reads the rest when asked.
            context._run, context.queue = self, self.queue
            context.name = (self.job if self.plan is None else self.plan.definition).name
            self._job_context = context
            self.show_arguments()
        return self._job_context

    @property
    def is_cancelled(self):
        cdef int64_t text_hash = load(&self.executor.row.entry.cancelled)
        return text_hash != 0 and text_hash == hash_of(self.text)

    def interruption(self):
        """What to raise in it, now that its deadline has passed."""
        return JobCancelled(WAS_CANCELLED) if self.is_cancelled else JobTimeout(TIMED_OUT)

    def stop_clock(self, double for_last, double for_next):
        if self.executor.current is self:  # Else its row is another job's by now.
            self.executor.row.stop_clock(for_last, for_next)

    def note_resumed(self, bytes checkpoint):
        """Its ending must then drop the checkpoint."""
        self.resumed_from, self.has_options = checkpoint, True

    def __deepcopy__(self, _):
        return self

    cdef show_arguments(self):
        if self._job_context is not None:
            self._job_context.args, self._job_context.kwargs = self.args or (), self.kwargs or {}

    def call(self, function, *args, double least_timeout=0):
        """Call more of the user's code for this job, such as a hook, in a context of its own and under a timeout."""
        cdef double timeout = self.timeout()
        context = self.enter_context()
        try:
            return self.watched(call_other, (function, args), timeout and max(timeout, least_timeout))
        finally:
            PyContext_Exit(context)

    def call_from(self, depth):
        return call_job(self, depth)

    cpdef call_function(self):
        """Middleware may have changed the arguments."""
        function, args, kwargs = self.plan.function, self.args, self.kwargs
        if self._job_context is not None:
            args, kwargs = self._job_context.args, self._job_context.kwargs
        return function(*args, **kwargs) if kwargs else function(*args)

    cdef double timeout(self) noexcept:
        if self.own_timeout:
            return self.own_timeout
        return self.executor.default_timeout if self.plan is None else self.plan.timeout

    @property
    def timeout_ns(self):
        return int(self.timeout() * 1e9)

    cdef object enter_context(self):
        context = PyContext_CopyCurrent()
        PyContext_Enter(context)
        PyContextVar_Set(current_run, self)
        return context

    cdef object watched(self, Step step, argument, double timeout):
        """All of the user's code runs in here, where the master can time it out."""
        cdef int64_t forks_before = forks
        cdef bint is_job = step == <Step>call_job, has_deadline = is_job or timeout != 0
        if has_deadline:
            self.executor.row.set_deadline(timeout, is_job)
        try:
            return step(self, argument)
        except BaseException as error:
            if forks != forks_before:
                exit_child(error)
            raise
        finally:
            if forks != forks_before:
                exit_child(None)
            if has_deadline and self.executor.row.clear_deadline():
                self.timed_out = True

    cpdef object awaited(self, value):
        if not (may_await(value) and isawaitable(value)):
            return value
        return self.executor.wait(value) if self.wait_instead is None else self.wait_instead(self, value)


cdef inline bint needs_nothing_more(Run run) noexcept:
    """Whether its fetch has admitted it, and this worker's code asks for no more than its header did."""
    return run.admitted == "y" and run.is_ordinary and not (run.plan.has_limits or run.lacks_own_ttl)


cdef object decode_arguments(Run run, _):
    if run.plan is None:
        name = run.job.name
        raise UnknownJob(f"This worker has no job named {name[:200]!r}. {run.executor.registry.why_unknown(name)}")
    if not run.kwargs_texts:
        try:
            run.args = run.plan.decode_positional(run.args_text)
            return
        except ValueError:
            pass  # The long way takes *args, and names an argument that is wrong.
    run.args, run.kwargs = run.plan.definition.arguments.decode_parts(run.args_text, run.kwargs_texts or {})


cdef object call_job(Run run, depth):
    """Inside the middleware from number `depth` on."""
    cdef list middleware = run.plan.middleware
    if <Py_ssize_t>depth < len(middleware):
        if run.plan.async_depths and depth in run.plan.async_depths:
            return run.awaited(run.plan.call_async(run, depth))
        return middleware[depth](run.job_context, CallNext.__new__(CallNext, run, depth + 1))
    run.result = run.awaited(run.call_function())
    return run.result


cdef object call_other(Run run, call):
    function, args = call
    return run.awaited(function(*args))


@cython.final
@cython.freelist(4)
cdef class CallNext:
    cdef Run run
    cdef object depth

    def __cinit__(self, Run run, depth):
        self.run, self.depth = run, depth

    def __call__(self):
        return call_job(self.run, self.depth)


@cython.final
cdef class Executor:
    """Takes a run as far as its job's return, in a worker and in `capture` alike. It needs no Redis."""

    cdef Row row
    cdef dict plans
    cdef str last_name
    cdef Plan last_plan
    cdef object admission
    cdef double default_timeout
    cdef Py_ssize_t max_bytes, max_nesting
    cdef readonly object client, registry, host, wait
    cdef public object on_start, clock
    cdef public Run current

    def __init__(self, client, row, wait, *, admission=None, host=None, default_timeout=0, plans=None):
        """The executors of one worker share their `plans`."""
        registry = client.registry
        self.client, self.registry, self.row, self.wait = client, registry, row, wait
        self.admission, self.host, self.default_timeout = admission, host, default_timeout
        self.clock = time.time
        self.plans = {} if plans is None else plans
        self.max_bytes, self.max_nesting = registry.payload_limits.max_bytes, registry.payload_limits.max_nesting

    cpdef Run new_run(self, bytes text, str queue, Py_UCS4 admitted="n"):
        cdef Run run = Run.__new__(Run)
        run.executor, run.text, run.queue, run.admitted, run.stored_result = self, text, queue, admitted, b""
        return run

    cpdef bint perform(self, Run run, bint has_permits=False) except -1:
        """False if the job was not admitted. Raises what it does, or Unreadable if it can never run.

        `has_permits` says that the worker holds some, which this job must either use or free.
        """
        context = run.enter_context()
        try:
            if not self.prepare(run, has_permits):
                return False
            self.call(run)
            return True
        finally:
            PyContext_Exit(context)

    cdef bint prepare(self, Run run, bint has_permits) except -1:
        self.read(run)
        cdef bint admits = self.admission is not None
        # One whose worker was killed for its timeout has yet to have that failure stored.
        if run.may_expire and run.job.start_by < self.clock() and "killed_for_timeout" not in run.job.fields:
            raise Expired
        if admits and not run.is_ordinary and not self.admission.before_decoding(run):
            return False
        self.decode(run)
        if admits and (has_permits or run.has_options and not needs_nothing_more(run)):
            if not self.admission.before_calling(run):
                return False
            self.row.lap()
        if self.on_start is not None:
            self.on_start(run)
        run.was_called = True
        return True

    cdef call(self, Run run):
        run.watched(call_job, 0, run.timeout())
        if run.is_unaware_of_kill:
            raise run.interruption()
        self.note_return(run)

    cdef note_return(self, Run run):
        if (run.plan.checks_body or is_lazy(run.result)) and run.plan.definition.body_check.is_unrun_code(run.result):
            message = "it returned a %s, which nothing runs. Run that in the job, or check its decorators."
            log_job(WARNING, run.job, message, type(run.result).__name__)
        run.has_returned = run.is_over = True
        if run.result_ttl:
            run.stored_result = run.plan.definition.encode_result(run.result, self.registry.payload_limits)
        elif run.token and run.result is not None:  # A batch that waits for it must not pass over that in silence.
            run.stored_result = UNKEPT

    cpdef read(self, Run run):
        """Find the job's plan, and the texts of its arguments."""
        cdef bint is_headed = has_header_in_place(run.text)
        envelope = header = None
        if len(run.text) <= self.max_bytes and not nested_past(run.text, self.max_nesting):
            try:
                envelope = decode_headed(run.text) if is_headed else decode_plain(run.text)
            except ValueError:
                pass
        if envelope is None:
            name, run.has_options = run.job.name, True
            run.args_text, run.kwargs_texts = run.job.argument_texts(self.registry.payload_limits)
            header, run.result_ttl = run.job.get(FIELD, str), run.job.result_ttl
            run.may_expire = "start_by" in run.job.fields
            if "run_timeout" in run.job.fields:
                run.own_timeout = run.job.own_timeout or 0
        else:
            name, run.is_ordinary = read_field(NAME, envelope), True
            run.args_text, run.kwargs_texts = read_field(ARGS, envelope), read_field(KWARGS, envelope)
            if is_headed:
                header, run.result_ttl = read_field(HEADER, envelope), read_field(RESULT_TTL, envelope)
        if self.last_plan is None or <str>name != self.last_name:  # Comparing the name is quicker than hashing it.
            self.last_name, self.last_plan = name, self.plans.get(name) or self.new_plan(name)
        run.plan = self.last_plan
        if header is not None:
            self.read_header(run, header)
        if run.plan is not None and run.plan.has_options:
            run.has_options = True
            if run.result_ttl is None and run.plan.result_ttl:
                run.result_ttl, run.lacks_own_ttl = run.plan.result_ttl, True

    cdef read_header(self, Run run, str header):
        cdef list parts = header.split("|")
        if len(parts) == 5:
            run.token, run.header_jid, run.header_limits = parts[0], parts[1], parts[4]
            if run.plan is not None and run.plan.async_form is not None and ASYNC_FORM in parts[3]:
                run.plan = run.plan.async_form
        run.has_options |= bool(run.token or run.header_limits or run.result_ttl)

    cdef Plan new_plan(self, name):
        """None for a job that the app lacks."""
        registry, timeout = self.registry, self.default_timeout
        if name == HOOK_JOB:
            self.plans[name] = Plan(hook_jobs.definition_for(registry), registry.around_on_finish, timeout, False)
        elif name in registry.jobs:
            self.plans[name] = Plan(registry.jobs[name], registry.middleware, timeout, bool(registry.on_finish))
        return self.plans.get(name)

    cpdef decode(self, Run run):
        try:
            run.watched(decode_arguments, None, run.timeout())
        except BaseException:
            try:
                run.args, run.kwargs = run.job.plain_arguments(self.registry.payload_limits)
            except Unreadable as reason:  # No deploy would help.
                raise reason from None
            raise
        finally:
            run.show_arguments()


cdef class Settler:
    """Tells Redis how each run ended, or leaves that to the next exchange."""

    cdef Executor executor
    cdef object driver, outcomes
    cdef list done, succeeded  # The driver's.
    cdef public object on_success

    def __init__(self, executor, driver, outcomes):
        self.executor, self.driver, self.outcomes = executor, driver, outcomes
        self.done, self.succeeded = driver.done, driver.succeeded

    cdef bint raised(self, Run run, error) except -1:
        run.is_over = True
        self.executor.host.end_leftovers(run, error)
        self.outcomes.raised(run, error, self.executor.row.lap())
        return False

    cdef bint returned(self, Run run) except -1:
        """True if the next exchange is to say so."""
        cdef int64_t elapsed_ns
        if run.timed_out:
            self.executor.host.end_leftovers(run, None)
        elapsed_ns = self.executor.row.lap()
        if run.plan.metrics is None:
            run.plan.metrics = self.outcomes.metrics_of(run.plan.definition)
        run.plan.metrics.record(SUCCEEDED, elapsed_ns)
        if self.on_success is not None:
            self.on_success(run, elapsed_ns)
        if not run.has_options:
            self.done.append(run.text)
        elif run.plan.has_finish_hooks or run.additions is not None:
            return self.outcomes.succeeded(run)
        elif run.token and self.executor.row.keep_result(run.stored_result):
            jid = unquote(run.header_jid) if "%" in run.header_jid else run.header_jid
            self.succeeded.append((run.text, run.stored_result, jid, run.token))
        elif run.is_ordinary and not (run.token or run.result_ttl or run.resumed_from):
            self.done.append(run.text)
        else:
            return self.outcomes.succeeded(run)
        return True


@cython.final
cdef class SingleRun(Settler):
    """One of the many that a worker has at once. It returns as `Loop.carry_out` does, or None while a task goes on."""

    def begin(self, bytes text, str queue, Py_UCS4 admitted, start_task):
        """Given `start_task`, it leaves to that a job that only needs awaiting. The task's outcome goes to `end`."""
        cdef Run run = self.executor.new_run(text, queue, admitted)
        self.executor.current = run
        try:
            context = run.enter_context()
            try:
                if not self.executor.prepare(run, False):
                    return False
                if start_task is not None and run.plan.only_awaits:
                    start_task(run.plan.call_async(run, 0) if run.plan.middleware else run.call_function())
                    self.executor.row.set_deadline(run.timeout(), True)
                    return None
                self.executor.call(run)
            finally:
                PyContext_Exit(context)
        except BaseException as error:
            return self.raised(run, error)
        return self.returned(run)

    def end(self, result, error):
        cdef Run run = self.executor.current
        if self.executor.row.clear_deadline():
            run.timed_out = True
        if error is not None:
            return self.raised(run, error)
        if not run.plan.middleware:
            run.result = result
        try:
            self.executor.note_return(run)
        except BaseException as problem:
            return self.raised(run, problem)
        return self.returned(run)

    def forget_run(self):
        self.executor.current._job_context = None  # It refers back to its run.
        self.executor.current = None


@cython.final
cdef class Loop(Settler):
    """Runs the jobs of one fetch, marking each in the job table."""

    cdef int64_t prefetch
    cdef bint has_permits  # The driver's, which changes only in an exchange. Looking it up would slow each plain job.
    cdef readonly int64_t fetch_size, jobs_run

    def __init__(self, executor, driver, outcomes, prefetch):
        super().__init__(executor, driver, outcomes)
        self.prefetch, self.fetch_size = prefetch, 1

    def run(self, list jobs, str queue, str admitted):
        """Whatever this leaves unstarted, the next fetch gives back. `admitted` has a letter for each job, or none."""
        cdef Cursor cursor = self.executor.row
        cdef int64_t ran = 0, span_ns = self.driver.span_ns
        cdef bint succeeded
        cdef Run run
        self.has_permits = self.driver.has_permits
        for text in jobs:
            if not cursor.start(ran):
                break
            run = self.executor.new_run(text, queue)
            if admitted:
                run.admitted = admitted[ran]
            self.executor.current = run
            succeeded = self.carry_out(run)
            if run.has_options or self.has_permits:
                self.has_permits = self.driver.has_permits
            self.executor.current = run._job_context = None  # The context refers back to its run.
            cursor.finish(Mark.DONE if succeeded else Mark.MOVED)
            ran += 1
            if not succeeded:
                cursor.lap()
            if cursor.fetch_ns() > 2 * span_ns:
                break
        self.jobs_run += ran
        self.fetch_size = next_fetch_size(self.fetch_size, ran, cursor.fetch_ns(), span_ns, self.prefetch)

    cdef bint carry_out(self, Run run) except -1:
        """True if the job succeeded and the next exchange is to say so. Else Redis has been told what happened."""
        try:
            if not self.executor.perform(run, self.has_permits):
                return False
        except BaseException as error:
            return self.raised(run, error)
        return self.returned(run)
