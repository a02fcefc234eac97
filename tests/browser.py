"""Pages as headless Chromium shows them, with their scripts run and every host but loopback cut."""

import shutil
from contextlib import contextmanager
from dataclasses import dataclass, field
from html.parser import HTMLParser

import pytest
from playwright.sync_api import sync_playwright

_FLAGS = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


@dataclass
class Page:
    html: str
    console: list[str]  # script errors, refused loads and whatever scripts logged
    elements: list[tuple[str, dict]] = field(default_factory=list)  # tags and their attributes
    texts: list[str] = field(default_factory=list)  # the text nodes that are not blank

    @property
    def text(self):
        return "\n".join(self.texts)

    def find(self, tag):
        """The attributes of each element with this tag."""
        return [attributes for name, attributes in self.elements if name == tag]


@contextmanager
def opened(url, **options):
    """A Playwright page at `url`. `options` are its context's, and `console` is as in `Page`."""
    program = shutil.which("chromium")
    if program is None:
        pytest.skip("missing program: chromium")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=_FLAGS) as chromium,
    ):
        tab = chromium.new_page(**options)
        tab.console = []
        tab.on("console", lambda message: tab.console.append(message.text))
        tab.on("pageerror", lambda error: tab.console.append(str(error)))
        tab.set_default_timeout(60_000)
        tab.goto(url, wait_until="networkidle")
        yield tab


def render(url):
    """The page at an http:// or file:// URL, once it has loaded all that it asks for."""
    with opened(url) as tab:
        page = Page(tab.content(), list(tab.console))
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: page.elements.append((tag, dict(attributes)))
    parser.handle_data = lambda text: text.strip() and page.texts.append(text.strip())
    parser.feed(page.html)
    return page
