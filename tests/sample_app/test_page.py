"""The page, in a real browser."""

import re
from pathlib import Path

import pytest

from tests.cluster.backends import require

pytestmark = pytest.mark.outside


def test_two_tabs_share_the_counter_and_the_chat_through_a_crash(serve, tmp_path):
    from playwright.sync_api import expect, sync_playwright

    chromium = require("chromium", "chromium-browser", "google-chrome")
    server = serve("sample_app:app", "--offload", "/reports/*", workers=2, env={"SAMPLE_APP_FAULTS": "1"})
    server.wait_settled(2)
    expect.set_options(timeout=20_000)
    errors = []

    def open_tab():
        tab = browser.new_page(viewport={"width": 1000, "height": 760})
        tab.on("pageerror", lambda error: errors.append(error))
        tab.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
        tab.goto(server.url)
        return tab, slot_of(tab)

    def slot_of(tab):
        expect(tab.locator("#connection")).to_contain_text("is connected to")
        return re.search(r"worker (\d+)", tab.inner_text("#connection"))[1]

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        first, slot = open_tab()
        second = next(tab for tab, other in (open_tab() for _ in range(20)) if other != slot)

        first.click("#add")
        expect(first.locator("#answered")).to_contain_text("Answered by worker")
        expect(second.locator("#count")).to_have_text("1")

        markup = "<img src=x onerror=alert(1)> <b>hello</b>"
        first.fill("#line", markup)
        first.click("#send")
        expect(second.locator("#lines li")).to_have_text([f"worker {slot}{markup}"])

        with first.expect_download() as download:
            first.click("#export")
        assert Path(download.value.path()).read_text().endswith(f"999999,{999_999**2}\n")

        first.click("#crash")
        expect(first.locator("#outcome")).to_contain_text("Killed worker")
        victim = re.search(r"\(pid \d+\)", first.inner_text("#outcome"))[0]
        for tab in (first, second):
            expect(tab.locator("#connection")).not_to_contain_text(victim)
            slot_of(tab)
        second.click("#add")
        expect(first.locator("#count")).to_have_text("2")

        first.click("#report")
        expect(first.locator("#reported")).to_contain_text("Report 1 came from the offload pool")

        first.click("#knock")
        expect(first.locator("#knocked")).to_contain_text("Admitted by worker")
        first.check("#overload")
        expect(first.locator("#knocked")).to_contain_text("refuses newcomers")
        first.click("#knock")
        expect(first.locator("#knocked")).to_contain_text("Refused with 503")
        assert browser.new_page().goto(server.url).status == 503
        second.reload()
        expect(second.locator("#overload")).to_be_checked()
        second.click("#add")
        expect(first.locator("#count")).to_have_text("3")

        first.click("#block")
        expect(first.locator("#outcome")).to_contain_text("free again")
        first.screenshot(path=tmp_path / "page.png", full_page=True)
        second.uncheck("#overload")
        expect(second.locator("#knocked")).to_contain_text("goes by its load")
        assert server.request("/")[0] == 200
        browser.close()
    assert not errors
