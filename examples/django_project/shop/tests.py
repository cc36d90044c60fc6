from django.core import mail
from django.test import TestCase

from forkfetch.django import app
from forkfetch.testing import capture


class OrderTests(TestCase):
    def place_order(self, email):
        with self.captureOnCommitCallbacks(execute=True):
            return self.client.post("/orders", {"email": email})

    def test_an_order_gets_a_receipt(self):
        with capture(app) as jobs:
            self.place_order("you@example.com")
            jobs.drain()
        self.assertEqual([message.to for message in mail.outbox], [["you@example.com"]])

    def test_a_refused_order_gets_none(self):
        with capture(app) as jobs:
            self.assertEqual(self.place_order("nonsense").status_code, 400)
        self.assertEqual(jobs.enqueued, [])
