"""The console, in Chromium."""

import os
import re
import signal
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from harness.commands import WAIT_SECONDS, Runnel, first_line, free_addresses, running, serving
from harness.connectors import apply, connector, resource, secret
from harness.curl import curl, post
from harness.tls import secured

MARKUP = "<img src=x onerror=alert(1)>"

expect.set_options(timeout=WAIT_SECONDS * 1_000)


@pytest.fixture
def page():
    """No test may cause an error in a script, or a request to another machine."""
    faults = []
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path="/usr/bin/chromium") as browser:
        page = browser.new_page(ignore_https_errors=True, viewport={"width": 1_280, "height": 720})
        page.set_default_timeout(WAIT_SECONDS * 1_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: "//127.0.0.1:" in request.url or faults.append(request.url))
        yield page
    assert faults == []


def link(page, name):
    return page.get_by_role("link", name=re.compile(rf"^{re.escape(name)}\b"))


def table(page, name):
    return page.get_by_role("group", name=name, exact=True)


def test_the_demo_shows_its_fleet_to_someone_with_only_a_keyboard(page, tmp_path):
    with running("env", f"TMPDIR={tmp_path}", os.environ["RUNNEL"], "demo", "--port=0") as demo:
        page.goto(first_line(demo).removesuffix("/"))
        expect(link(page, "plant.readings")).to_contain_text("rows/s")
        expect(link(page, "pager")).to_have_class("part troubled")

        link(page, "plant.readings").focus()
        page.wait_for_event("requestfinished")
        page.wait_for_event("requestfinished")
        page.keyboard.press("Enter")
        expect(table(page, "Rows")).to_contain_text("with-a-fast-clock")
        expect(page.locator("path.series")).to_have_count(6)
        page.get_by_label("Device").fill("boiler")
        page.keyboard.press("Enter")
        expect(page.locator("path.series")).to_have_count(2)
        page.get_by_text("4 columns").press("Enter")
        expect(table(page, "Columns")).to_contain_text("pressure")

        link(page, "Flow").press("Enter")
        link(page, "warehouse").press("Enter")
        expect(table(page, "Subscriptions")).to_contain_text("consumer-")
        expect(page.get_by_role("img", name="Lag over time")).to_be_visible()
        link(page, "Rejected rows").press("Enter")
        expect(table(page, "Rejected rows")).to_contain_text("E42")
        link(page, "Nodes").press("Enter")
        expect(table(page, "Regions").get_by_role("row")).to_have_count(1 + 8)

        colors = set()
        for scheme in ["light", "dark"]:
            page.emulate_media(color_scheme=scheme)
            colors.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert len(colors) == 2

        demo.send_signal(signal.SIGINT)
        assert (demo.wait(WAIT_SECONDS), list(tmp_path.iterdir())) == (0, [])
        expect(page.get_by_role("status")).to_contain_text("does not answer")


def test_values_stay_text_and_the_query_box_only_reads(page, node):
    page.goto(f"{node.http}/ui/")
    expect(page.get_by_text("There is no stream")).to_be_visible()
    node.runnel("write", "rows", "--tags=id", stdin=f"time,id,{MARKUP},big\n2020-01-01,{MARKUP},1.5,{2**63 - 1}\n")
    link(page, "default.rows").click()
    expect(page.locator("figcaption")).to_contain_text(MARKUP)
    expect(table(page, "Rows")).to_contain_text(str(2**63 - 1))
    node.runnel("write", "rows", stdin="time,id\n2019-01-01,=1+1\n")
    expect(table(page, "Rows")).to_contain_text("=1+1")
    assert page.locator("img").count() == 0

    link(page, "Query").click()
    for query, answer in [
        ("delete(rows)", "changes nothing"),
        ("SELECT nope FROM rows", "nope"),
        ("SELECT time, id, 1 FROM rows", "Rows: 2"),
    ]:
        page.get_by_label("SQL").fill(query)
        page.keyboard.press("Control+Enter")
        expect(page.locator("main > div").last).to_contain_text(answer)
    expect(page.locator("path.series")).to_have_count(2)
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    assert "'=1+1" in Path(download.value.path()).read_text()


def test_a_user_logs_in_and_sees_only_what_it_is_granted(page, tmp_path):
    [http] = free_addresses(1)
    with serving(tmp_path / "data", "--http", http, *secured(tmp_path)) as (address, _):
        (tmp_path / "address").write_text(address)
        root = Runnel.at(address, f"--credentials={tmp_path}")
        grants = [{"privileges": ["SELECT"], "database": "own"}]
        apply(
            root,
            secret({"password": "sésame"}),
            resource("User", "team", grants=grants, passwordSecret={"name": "login"}),
        )
        for stream in ["own.rows", "other.secrets"]:
            root("write", stream, stdin="n\n1\n")
        root("sql", "own.copy := other.secrets -> (store stream); CREATE TOPIC secrets")

        page.goto(f"https://{http}/ui/")
        for password, shown in [("guessed", page.locator("main .trouble")), ("sésame", link(page, "own.rows"))]:
            page.get_by_label("User").fill("team")
            page.get_by_label("Password").fill(password)
            page.keyboard.press("Enter")
            expect(shown).to_be_visible()
        overview = post(
            f"https://{http}/ui/api/overview", "", "text/plain", "--cacert", f"{tmp_path}/ca.crt", "-uteam:sésame"
        )
        assert "own.copy" in overview.text and "secrets" not in overview.text and overview.json["cluster"] is None

        link(page, "Query").click()
        page.get_by_label("SQL").fill("SELECT * FROM other.secrets")
        page.get_by_role("button", name="Run").click()
        expect(page.locator("main .trouble")).to_contain_text("SELECT")
        page.get_by_role("button", name="Log out").click()
        expect(page.get_by_label("Password")).to_be_visible()


def test_other_sites_cannot_call_the_node(node):
    def status(route, *headers):
        return post(f"{node.http}{route}", "SELECT 1", "text/plain", *(f"-H{header}" for header in headers)).status

    assert status("/ui/api/select", f"Origin: {node.http}") == 200
    assert status("/v1/sql", f"Origin: {node.http}") == 403
    for route in ["/ui/api/select", "/ui/api/overview"]:
        assert status(route, "Origin: https://example.com", "Sec-Fetch-Site: cross-site") == 403
        assert status(route, "Origin: http://127.0.0.1:1", "Sec-Fetch-Site: same-site") == 403
        assert (
            status(route, "Origin: http://rebound.example", "Host: rebound.example", "Sec-Fetch-Site: same-origin")
            == 403
        )
        assert curl(f"{node.http}{route}").status == 405
    assert "frame-ancestors 'none'" in curl(f"{node.http}/ui/", "--head").text


def test_trouble_and_any_name_can_be_found_among_a_thousand_streams(page, node, tmp_path):
    node.runnel("sql", stdin="\n".join(f"s{n} := (topic partitions = 1)" for n in range(1_000)))
    node.runnel("write", "rows", stdin="n\n1\n")
    node.runnel("sql", "zero := rows -> (backfill) -> (project to_int(n) / 0 as n) -> (store stream)")
    apply(node.runnel, resource("Topic", "everything", mode="live"))
    [nobody] = free_addresses(1)
    source = resource(
        "Source", "fleet", stream="rows", credentials="c", mqtt={"url": f"mqtt://{nobody}", "topics": ["#"]}
    )
    with connector(tmp_path, f"http://{node.grpc}", source):
        page.goto(f"{node.http}/ui/")
        expect(page.get_by_text("Search to see the others")).to_be_visible()
        expect(link(page, "default.zero")).to_have_class("part troubled")
        expect(link(page, "source-fleet")).to_contain_text("mqtt source")
        page.get_by_label("Search").fill("S777")
        expect(page.locator("a.part .name")).to_have_text(["default.s777", "everything"])
