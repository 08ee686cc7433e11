"""Drives the console in Chromium, and calls its routes without one."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlencode

from playwright.sync_api import Browser, Locator, Page, sync_playwright

from .broker import Broker
from .logins import Login
from .peers import program
from .web import exchange

# These lead to this machine, as the name of a site would whose owner has pointed it here.
OTHER_NAMES = "MAP *.example 127.0.0.1"


@contextmanager
def chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        options = ["--no-proxy-server", f"--host-resolver-rules={OTHER_NAMES}", "--disable-quic"]
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=options)
        try:
            yield browser
        finally:
            browser.close()


class Console:
    """A tab. `faults` has what its scripts have thrown, and what the page's policy has blocked."""

    def __init__(self, page: Page, broker: Broker) -> None:
        self.page, self.url = page, f"http://{broker.host}:{broker.http_port}/console/"
        self.faults: list[str] = []
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        page.on("console", lambda message: self._note(message.type, message.text))

    def _note(self, level: str, text: str) -> None:
        if level == "error" and not text.startswith("Failed to load resource"):
            self.faults.append(text)

    def open(self, page: str = "", **query: str) -> None:
        self.page.goto(f"{self.url}#/{page}?{urlencode(query)}")

    def sign_in(self, login: Login) -> None:
        self.fill(User=login.user, Password=login.password)
        self.click("Sign in")

    def click(self, label: str) -> None:
        scope = self.page.locator("dialog") if self.page.locator("dialog").count() else self.page
        found = scope.get_by_role("button", name=label, exact=True)
        found.or_(scope.get_by_role("tab", name=label, exact=True)).click()

    def control(self, label: str) -> Locator:
        scope = self.page.locator("dialog") if self.page.locator("dialog").count() else self.page
        return scope.get_by_label(re.compile(f"^{label}"))

    def fill(self, **values: object) -> None:
        for label, value in values.items():
            self.control(label).fill(str(value))

    def row(self, text: str) -> Locator:
        return self.page.locator("tbody", has=self.page.get_by_text(text, exact=True))

    def column(self, place: int) -> Locator:
        return self.page.locator(f"tbody > tr:first-child > td:nth-child({place})")


class Routes:
    """Has a ticket, unless the login fails."""

    def __init__(self, broker: Broker, login: Login | None = None) -> None:
        self.broker, self.ticket = broker, ""
        headers = {"Authorization": login.http_authorization} if login else {}
        self.ticket = self.request("POST", "session", {}, headers)[1].get("ticket", "")

    def request(
        self, method: str, path: str, body: object = None, more: dict[str, str] | None = None
    ) -> tuple[int, Any]:
        headers = {"Content-Type": "application/json", "Klamm-Ticket": self.ticket} | (more or {})
        response, text = exchange(self.broker, method, f"/console/api/{path}", body, headers)
        return response.status, json.loads(text or "{}")

    def ask(self, path: str, namespace: str = "public/default", /, **body: Any) -> tuple[int, Any]:
        """A route inside a namespace: a POST if there is a body."""
        return self.request("POST" if body else "GET", f"in/{namespace}/{path}", body or None)

    def __call__(self, path: str, namespace: str = "public/default", /, **body: Any) -> Any:
        """The same, which must succeed."""
        status, reply = self.ask(path, namespace, **body)
        assert status in (200, 204), (path, status, reply)
        return reply
