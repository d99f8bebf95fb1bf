"""Drives the dashboard in headless Chromium: dashboard.py PATH_TO_CHUNKRELAY FOLDER

It leaves its screenshots in FOLDER.
"""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
import urllib.request
from pathlib import Path

from playwright.sync_api import expect, sync_playwright
from prometheus_client.openmetrics.parser import text_string_to_metric_families

PROGRAM = Path(sys.argv[1]).resolve()
FOLDER = Path(sys.argv[2])
ATTACK = "<script>window.attacked = 1</script><img src=x onerror='window.attacked = 1'>"
TOKEN = "a-token-for-this-test"
SLOW_ECHO = """
    chunk=$(cat)
    case $chunk in *script*) echo 'a title has <b>markup</b>' >&2; exit 1;; esac
    sleep 0.$((${#chunk} / 2500)); echo "$chunk"
"""
QUIET = ["--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update"]
expect.set_options(timeout=45_000)
processes = contextlib.ExitStack()


def start(*words, **variables):
    """The process, and the URL that it serves."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("CHUNKRELAY_")}
    line = [PROGRAM, *words, "--log-format", "json"]
    process = subprocess.Popen(line, cwd=FOLDER, stderr=subprocess.PIPE, env=environment | variables)
    processes.callback(process.kill)
    url = next(entry["url"] for entry in map(json.loads, process.stderr) if entry.get("event") == "listening")
    threading.Thread(target=process.stderr.read, daemon=True).start()
    return process, url


def fetch(url, body=None):
    request = urllib.request.Request(url, body, {"authorization": f"Bearer {TOKEN}"})
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).read().decode()


def check_metrics(url):
    families = list(text_string_to_metric_families(fetch(f"{url}/metrics")))
    assert len(families) > 3 and all(family.name.startswith("chunkrelay_") for family in families)


@contextlib.contextmanager
def opened(browser, url, scheme):
    page = browser.new_page(viewport={"width": 1200, "height": 800}, color_scheme=scheme)
    errors = []
    requests = []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(url)
    yield page
    assert page.evaluate("window.attacked") is None and page.locator("main img, main b, main script").count() == 0
    assert not errors and all(each.startswith(url) for each in requests), (errors, requests)
    page.close()


def a_run_loses_a_worker(browser):
    titles = (ATTACK if number == 250 else f"product {number}" for number in range(500_000))
    (FOLDER / "products.jsonl").write_text(
        "".join(json.dumps({"id": number, "title": title}) + "\n" for number, title in enumerate(titles))
    )
    workers = [start("worker", "--listen", "127.0.0.1:0", "--slots", "2", "--exec", SLOW_ECHO) for _ in range(3)]
    flags = "-o scored.jsonl --dashboard 127.0.0.1:0 --track sqlite:events.db --chunk-records 400 --concurrency 2"
    run, url = start("run", "products.jsonl", *flags.split(), "--server", *(url for _, url in workers))
    with opened(browser, url, "light") as page:
        expect(page.locator("#rejects")).to_contain_text(ATTACK)
        expect(page.locator("#rejects")).to_contain_text("<b>markup</b>")
        time.sleep(6)
        workers[1][0].kill()
        expect(page.locator("#servers tr", has_text="server 2")).to_contain_text("down")
        expect(page.locator("#last-move")).to_contain_text("from server 2 to server 3 (connection)")
        assert page.locator("#timeline path.move").count() > 0 and page.locator("#timeline rect.failed").count() > 0
        time.sleep(6)
        page.screenshot(path=FOLDER / "run-light.png", full_page=True)
        for each in (url, workers[0][1]):
            check_metrics(each)

        page.keyboard.type("/250\n")
        expect(page.locator("#outcomes")).to_contain_text("rejected")
        page.keyboard.press("Escape")
        expect(page.locator("#trace")).to_be_hidden()
        run.kill()
        expect(page.locator("#liveness")).to_have_text("offline")


def a_hub_is_unlocked_and_steered_by_keyboard(browser):
    _, picky = start("worker", "--listen", "127.0.0.1:0", "--jq", 'if .price then . else error("no price") end')
    gone, unreachable = start("worker", "--listen", "127.0.0.1:0", "--jq", ".")
    gone.kill()
    (FOLDER / "hub.toml").write_text(f"""
        tracking.backend = "sqlite:events.db"
        distribute = {{ mode = "value", fields = ["zone"] }}
        child = [
            {{ name = "east", servers = ["{picky}"], values = ["east"] }},
            {{ name = "west", servers = ["{unreachable}"], values = ["west"] }},
        ]
    """)
    _, url = start("serve", "-c", "hub.toml", "--listen", "127.0.0.1:0", CHUNKRELAY_TOKEN=TOKEN)
    sound = [{"id": f"p{number}", "zone": "east", "price": 1} for number in range(500)]
    for batch, documents in [
        ("monday", sound),
        ("tuesday", [*sound, {"id": ATTACK, "zone": "east"}]),
        ("late", [{"id": 1, "zone": "west"}]),
    ]:
        fetch(f"{url}/v1/jobs?batch={batch}", "\n".join(map(json.dumps, documents)).encode())
    with opened(browser, url, "dark") as page:
        expect(page.locator("#token")).to_be_focused()
        page.keyboard.type("wrong\n")
        expect(page.locator("#notice")).to_contain_text("not its token")
        page.keyboard.type(f"{TOKEN}\n")
        expect(page.locator("#jobs tr", has_text="tuesday")).to_contain_text("east: failed")
        expect(page.locator("#servers tr", has_text="west")).to_contain_text("cannot connect")
        link = page.get_by_role("button", name=ATTACK)

        def is_traced():
            link.press("Enter")
            time.sleep(0.3)
            return "no price" in page.locator("#outcomes").inner_text()

        assert any(is_traced() for _ in range(100))
        page.screenshot(path=FOLDER / "hub-dark.png", full_page=True)
        page.keyboard.press("Escape")
        page.get_by_role("button", name="Retry").press("Enter")
        expect(page.locator("#notice")).to_contain_text("1 sent again")
        page.on("dialog", lambda dialog: dialog.accept())
        cancel = page.locator("#jobs tr", has_text="late").get_by_role("button", name="Cancel")
        cancel.focus()
        fetch(f"{url}/v1/sync", b"")
        expect(page.locator("#jobs")).to_contain_text("sync")
        expect(cancel).to_be_focused()
        page.keyboard.press("Enter")
        expect(page.locator("#jobs tr", has_text="late")).to_contain_text("west: cancelled")
        check_metrics(url)

        page.locator("#theme").press("Enter")
        expect(page.locator("body")).to_have_css("background-color", re.compile(r"rgb\(2\d\d"))
        page.set_viewport_size({"width": 420, "height": 800})
        time.sleep(1.2)
        assert page.evaluate("document.documentElement.scrollWidth") <= 420
        page.screenshot(path=FOLDER / "hub-narrow.png", full_page=True)


with processes, sync_playwright() as playwright:
    chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
    a_run_loses_a_worker(chromium)
    a_hub_is_unlocked_and_steered_by_keyboard(chromium)
