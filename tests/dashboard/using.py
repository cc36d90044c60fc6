"""What a person does at a page."""

import re

from playwright.sync_api import expect

expect.set_options(timeout=30_000)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).click()


def expect_live(page):
    expect(page.locator("#pulse")).to_have_text(re.compile("^Live"))


def expect_notice(page, text):
    expect(page.locator(".notice")).to_contain_text(text)


def rows(page):
    return page.locator("tbody tr")


def fact(page, label):
    return page.locator(f'dl > [data-key="{label}"] dd')


def numbers_shown(page):
    """The first argument of each job in a list."""
    page.wait_for_load_state()
    return [int(text.split(",")[0]) for text in page.locator("td.main > small.code").all_inner_texts()]
