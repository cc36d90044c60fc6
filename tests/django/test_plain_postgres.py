"""A connection to PostgreSQL that an app opens at import, with no Django to close it."""


def test_every_job_gets_its_own_answer_and_the_masters_connection_lives_on(project, postgres):
    jobs = project.define(f"""
        import psycopg

        def connect():
            return psycopg.connect("host=127.0.0.1 port={postgres.port} user=tests dbname=postgres", autocommit=True)

        if "REDIS_URL" in os.environ:
            database = connect()
            app.before_fork(lambda: note("master's", database.execute("SELECT pg_backend_pid()").fetchone()))

        @app.job(retries=0, timeout=3)
        def asks(n):
            global database
            try:
                database.execute("SELECT 1")
            except psycopg.OperationalError:
                database.close()
                database = connect()
            note("answer", [n, *database.execute(f"SELECT {{n}}, pg_backend_pid(), pg_sleep(0.005)").fetchone()[:2]])
    """)
    jobs.asks.enqueue_many((n,) for n in range(60))
    project.burst("--max-jobs", 10, workers=3)
    assert sorted(each[:2] for each in project.values("answer")) == [[n, n] for n in range(60)]
    (of_master,) = {backend for (backend,) in project.values("master's")}
    assert of_master not in {each[2] for each in project.values("answer")}
