#!/usr/bin/env python3
"""Uses the dashboard in a real Chromium, and leaves screenshots. Usage: dashboard.py WEIR FOLDER [STORE]"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import ThreadingHTTPServer
from pathlib import Path

import traffic
from playwright.sync_api import Page, expect, sync_playwright

HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script>"
TOKEN = "tök en%41+/日本"
TASKS = {"chat/completions": HOSTILE, "responses": "Move the invoices", "messages": "Migrate the order tables"}
STEPS = 70


def sign_in(page: Page, address: str) -> None:
    page.goto(address)
    for token in ("wrong", TOKEN):
        page.get_by_label("Admin token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_text("not accepted" if token == "wrong" else "Overview").first).to_be_visible()
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def look(page: Page, picture: Path) -> None:
    """At both widths, the same text is there and none sticks out."""
    page.screenshot(path=picture.with_suffix(".png"))
    words = set(page.locator("main").inner_text().split())
    page.set_viewport_size({"width": 390, "height": 800})
    assert words <= set(page.locator("main").inner_text().split())
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.screenshot(path=picture.with_suffix(".narrow.png"), full_page=True)
    page.set_viewport_size({"width": 1200, "height": 900})


def overview(page: Page, address: str, folder: Path) -> None:
    expect(page.locator("pre").first).to_have_text(f"{address}/v1")
    look(page, folder / "empty")
    subprocess.run(["sh", "-c", page.locator("pre").nth(1).inner_text()], check=True, capture_output=True)
    expect(page.get_by_role("link", name="Hello")).to_be_visible()
    page.get_by_role("link", name="Hello").focus()
    for api, task in TASKS.items():
        traffic.work(address, api, task, STEPS)
    expect(page.locator(".figures")).to_contain_text(
        re.compile(rf"\$\d.*billed.*\$\d.*, by estimate.*{3 * STEPS + 4}requests")
    )
    expect(page.get_by_role("img", name="Savings by day").locator("rect.saved").first).to_be_visible()
    for words in ("How sure is that?", "--holdout 50%", "What to change", "weir compacted the history"):
        expect(page.locator("main")).to_contain_text(words)
    expect(page.get_by_role("link", name="Hello")).to_be_focused()
    expect(page.locator(".row", has_text="claude-sonnet-4-6")).to_contain_text(f"{STEPS + 1}")
    look(page, folder / "home")


def conversations(page: Page, folder: Path) -> None:
    for task in TASKS.values():
        page.get_by_role("link", name=task, exact=True).click()
        expect(page.get_by_role("heading", level=1)).to_have_text(task)
        expect(page.locator(".figures")).to_contain_text("billed, at API prices")
        expect(page.get_by_text(f"{2 * STEPS + 3} · whole")).to_be_visible()
        page.get_by_text(f"Message {2 * STEPS + 1} · shell result · shortened").click()
        expect(page.locator(".pair pre")).to_contain_text(["[Preview of weir:", "copied batch 899"])
        look(page, folder / "conversation")
        for summary in ("· gone", "Message 7 · shell result", "The overview", "weir_search {"):
            page.locator("summary", has_text=summary).first.click()
            expect(page.locator("summary", has_text=summary).first.locator("+ *")).to_be_visible()
        expect(page.locator("summary:has-text('Message 7 ·') + *")).to_contain_text("copied batch 899 of orders_2")
        expect(page.locator("main img, main script")).to_have_count(0)
        expect(page.locator("summary", has_text="· 0 tokens")).to_have_count(0)
        page.go_back()
    page.get_by_role("link", name="Hello").click()
    page.get_by_role("button", name="Delete this conversation").click()
    confirm(page, "1 conversation", "Hello")
    expect(page.get_by_role("link", name=HOSTILE)).to_be_visible()
    expect(page.get_by_role("link", name="Hello")).to_have_count(0)


def confirm(page: Page, *listed: str) -> None:
    """Checks what the page says will go, and agrees."""
    dialog = page.get_by_role("dialog")
    for text in ("tenant: ", *listed):
        expect(dialog).to_contain_text(text)
    dialog.get_by_role("button", name="Delete").click()
    expect(dialog).to_have_count(0)


def finding(page: Page) -> None:
    link = page.get_by_role("link", name="Move the invoices")
    link.click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Move the invoices")
    page.go_back()
    expect(link).to_be_focused()
    expect(link).to_be_in_viewport()
    for label, value, count in (("A phrase", "THE inv", 1), ("A phrase", "%", 0), ("Model", "unknown", 30)):
        page.get_by_label(label, exact=True).fill(value)
        page.keyboard.press("Enter")
        page.reload()
        expect(page.get_by_label(label, exact=True)).to_have_value(value)
        expect(page.locator(".filters")).not_to_contain_text("Loading")
        expect(page.locator(".row a")).to_have_count(count)
        page.get_by_label(label, exact=True).fill("")
    for label, value, count in (
        ("Day (UTC)", "2001-01-01", 0),
        ("Day (UTC)", "", 34),
        ("User", "nobody", 0),
        ("User", "", 34),
    ):
        page.get_by_label(label, exact=True).fill(value)
        page.get_by_role("button", name="Find").click()
        expect(page.locator(".row a")).to_have_count(count)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def steering(page: Page) -> None:
    for press, then, words in (("Pause", "Resume", "weir is paused"), ("Resume", "Pause", "weir is running")):
        page.get_by_role("button", name=press).press("Enter")
        expect(page.get_by_role("button", name=then)).to_be_focused()
        expect(page.locator("main")).to_contain_text(words)
    # A model without a price has been used by now.
    chart = page.locator(".card", has=page.get_by_role("img", name="Savings by day"))
    for unit, mark in (("tokens", "tokens"), ("dollars", "$")):
        page.get_by_label("The chart's unit").select_option(unit)
        expect(chart).to_contain_text(mark)


def troubles(page: Page, address: str, folder: Path) -> None:
    for status in [429] * 3 + [500]:
        traffic.say(address, f"Fail {status}")
    expect(page.locator(".problem.open")).to_contain_text(["500", re.compile("429.*3 times")])
    expect(page.locator(".problem.open").last).to_contain_text(re.compile("raise the limit.*route /v1.*conversation"))
    expect(page.locator("main")).to_contain_text("has 2 problems now")
    for nth in range(30):
        traffic.say(address, f"Chat {nth}.", model="unknown")
    expect(page.locator(".row", has_text="unknown")).to_contain_text("no price")
    traffic.say(address, "One more.")
    page.get_by_role("button", name="Show more").click()
    expect(page.locator(".row a")).to_have_count(34)
    assert len(set(page.locator(".row a").all_inner_texts())) == 34
    assert page.evaluate("document.activeElement !== document.body"), "the focus went with the button"
    for width in (1200, 390):
        page.set_viewport_size({"width": width, "height": 800})
        finding(page)
        steering(page)
    page.set_viewport_size({"width": 1200, "height": 900})
    look(page, folder / "problems")
    page.route("**/api/people*", lambda route: route.abort())
    page.get_by_role("link", name="Users").click()
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    page.unroute("**/api/people*")
    page.get_by_role("button", name="Try again").click()
    expect(page.get_by_role("alert")).to_have_count(0)


def user(page: Page, address: str, folder: Path) -> None:
    traffic.say(address, "The kitchen will get oak worktops.", "demo")
    page.get_by_role("link", name="demo").click()
    facts = page.get_by_label("Fact", exact=True)
    for nth, text in enumerate([HOSTILE, "Likes tea.", "Very " * 100], start=1):
        page.get_by_label("A new fact").fill(text)
        page.keyboard.press("Enter")
        expect(facts).to_have_count(nth)
    expect(page.get_by_text("It was trimmed")).to_have_count(1)
    expect(facts.first).to_have_value(HOSTILE)
    facts.nth(1).fill("Half typed")
    facts.first.fill("Prefers   dry runs.")
    page.keyboard.press("Enter")
    expect(facts.first).to_have_value("Prefers dry runs.")
    expect(facts.first).to_be_focused()
    expect(facts.nth(1)).to_have_value("Half typed")
    page.get_by_role("button", name="Delete").first.dblclick(delay=150)
    confirm(page, "1 fact", "Prefers dry runs.")
    expect(page.locator("del")).to_have_text(["Prefers dry runs."])
    page.get_by_role("button", name="Undo").click()
    expect(facts.first).to_have_value("Prefers dry runs.")
    expect(facts).to_have_count(3)
    page.get_by_label("A new fact").fill(" ")
    page.keyboard.press("Enter")
    expect(page.locator("form", has=page.get_by_label("A new fact"))).to_contain_text("needs some text")
    edited = traffic.as_app(address, "GET", "facts?user=demo")["data"][1]["id"]
    traffic.as_app(address, "PATCH", f"facts/{edited}?user=demo", {"text": "Changed elsewhere."})
    traffic.as_app(address, "POST", "facts?user=demo", {"text": "Added elsewhere."})
    expect(facts).to_have_count(4)
    expect(facts.nth(1)).to_have_value("Half typed")
    look(page, folder / "user")
    page.set_viewport_size({"width": 390, "height": 800})
    assert facts.nth(2).evaluate("f => f.scrollHeight <= f.clientHeight + 1 && f.scrollWidth <= f.clientWidth")
    page.set_viewport_size({"width": 1200, "height": 900})

    shelves = [{"role": "user", "content": f"Shelf {nth} is made of birch."} for nth in range(70)]
    traffic.as_app(address, "POST", "memory?user=demo", {"messages": shelves})
    page.get_by_label("Search the memory").fill("birch")
    page.keyboard.press("Enter")
    for shown in (25, 50):
        expect(page.get_by_text("70 passages with those words")).to_be_visible()
        expect(page.locator(".text")).to_have_count(shown)
        page.get_by_role("button", name="Show more").first.click()
    expect(page.locator(".text")).to_have_count(70)

    page.get_by_label("Search the memory").fill("worktops")
    page.keyboard.press("Enter")
    expect(page.locator(".text").first).to_contain_text("oak worktops")
    page.get_by_role("button", name="Forget", exact=True).first.click()
    page.get_by_role("dialog").get_by_role("button", name="Cancel").click()
    page.get_by_role("button", name="Forget", exact=True).first.click()
    expect(page.get_by_role("dialog")).to_be_visible()
    page.screenshot(path=folder / "deletion.png")
    confirm(page, "oak worktops", "This cannot be undone.")
    expect(page.get_by_text("No passage holds those words.")).to_be_visible()
    page.get_by_role("button", name="Erase this user").click()
    confirm(page, "4 facts", "Shelf 69")
    expect(page.get_by_text("No request has named")).to_be_visible()
    names(page, address, folder)
    page.get_by_role("button", name="Sign out").click()
    page.reload()
    expect(page.get_by_label("Admin token")).to_be_focused()


def names(page: Page, address: str, folder: Path) -> None:
    for name in ("Anna", "Bob", "joanna"):
        traffic.send(address, "chat/completions", [{"role": "user", "content": "Hi."}], name, key="sk-second")
    page.reload()
    page.get_by_label("Search the names").fill("ann")
    expect(page.locator(".line a")).to_have_text(["Anna", "joanna"])
    page.reload()
    expect(page.locator(".line a")).to_have_text(["Anna", "joanna"])
    expect(page.locator(".line").first).to_contain_text(re.compile(r"an unnamed key \(\w{6}\), last used .* on /v1"))
    expect(page.get_by_label("Tenant").locator("option")).to_have_count(3)
    expect(page.get_by_label("Tenant")).to_have_value("")
    page.get_by_label("Tenant").select_option("anonymous")
    traffic.send(address, "chat/completions", [{"role": "user", "content": "Hi."}], key="sk-third")
    expect(page.get_by_label("Tenant").locator("option")).to_have_count(4)
    look(page, folder / "users")
    page.get_by_label("User", exact=True).fill("newcomer")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile("#/users/anonymous/newcomer"))
    expect(page.get_by_text("Nothing is remembered of this user.")).to_be_visible()


def no_app_yet(page: Page) -> None:
    page.get_by_role("link", name="Users").click()
    page.get_by_label("User", exact=True).fill("early")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Send one request from it first")
    page.go_back()


@contextmanager
def weir(upstream: int, store: list[str]) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as data:
        flags = f"serve --listen 127.0.0.1:0 --upstream http://127.0.0.1:{upstream} --overview extract --budget 32k"
        command = [sys.argv[1], *flags.split(), "--memory", "--data-dir", data, *(f"--store={url}" for url in store)]
        variables = os.environ | {"WEIR_ADMIN_TOKEN": TOKEN}
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=variables) as process:
            try:
                yield next(line.split()[-1] for line in process.stderr if "listening on" in line)
            finally:
                process.kill()


def main() -> None:
    upstream, folder, faults = ThreadingHTTPServer(("127.0.0.1", 0), traffic.Model), Path(sys.argv[2]), []
    threading.Thread(target=upstream.serve_forever, daemon=True).start()
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1200, "height": 900})
        page.on("dialog", lambda dialog: (faults.append("a script ran"), dialog.accept()))
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on(
            "console", lambda line: line.type != "error" or "Failed to load" in line.text or faults.append(line.text)
        )
        page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
        with weir(upstream.server_port, sys.argv[3:]) as address:
            sign_in(page, address)
            no_app_yet(page)
            overview(page, address, folder)
            conversations(page, folder)
            troubles(page, address, folder)
            user(page, address, folder)
        with weir(upstream.server_port, ["sqlite:/dev/null/weir.db"]) as address:
            sign_in(page, address)
            expect(page.locator(".problem.open")).to_contain_text(re.compile("The store is lost.*cannot open"))
    assert not faults, faults
    print("The dashboard works.")


if __name__ == "__main__":
    main()
