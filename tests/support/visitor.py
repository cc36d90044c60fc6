"""Someone at the dashboard without a browser."""

import asyncio
import html
import re

import httpx

PAGES = ["/", "/history", "/name?name=a", "/queue?name=a", "/running", "/groups/dead", "/groups/retrying", "/batches"]
PAGES += ["/cron", "/locks", "/limits", "/doctor"]
PAGES += [f"/jobs/{state}" for state in ("queued", "running", "recovering", "waiting", "scheduled", "retrying", "dead")]


class Visitor:
    """Keeps cookies and follows redirects. It opens no socket."""

    def __init__(self, site, address="127.0.0.1"):
        transport = httpx.ASGITransport(site, client=(address, 1234))
        self.client = httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1:9395", follow_redirects=True)

    def get(self, path="/", **options):
        return asyncio.run(self.client.get(path, **options))

    def post(self, path, *, headers=None, **fields):
        token = self.client.cookies.get("forkfetch_csrf", "")
        return asyncio.run(self.client.post(path, data={"token": token, **fields}, headers=headers))

    def agree(self, question):
        return self.post(question.url.path, confirmed=values(question, "confirmed")[0])

    def confirm(self, path, **fields):
        return self.agree(self.post(path, **fields))

    def press(self, page, path):
        """The first form of the page that goes there."""
        form = re.search(f'(?s)action="{path}">.*?</form>', page.text)[0]
        fields = re.findall(r'name="(\w+)" value="([^"]*)"', form)
        return self.post(path, **{name: html.unescape(value) for name, value in fields})


def values(response, name):
    return [html.unescape(value) for value in re.findall(f'name="{name}" value="([^"]*)"', response.text)]


def job_links(response):
    return [html.unescape(link) for link in re.findall(r'href="(/job\?[^"]+)"', response.text)]


def notice(response):
    return html.unescape(re.search('class="notice" role="status">(.*?)</p>', response.text)[1])
