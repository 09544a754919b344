"""Real JupyterLab on loopback, driven in Chromium. Import the `lab` fixture into a test module to use it."""

import json
import os
import re
import secrets
import socket
import subprocess
import sys
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import nbformat
import pytest

from tests.support.machine import program, until

PATIENCE_MS = 60_000
_SETTINGS = {
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/notebook-extension/tracker": {"windowingMode": "none"},  # Keeps every cell on the page.
}
_FOLDERS = (
    "JUPYTER_CONFIG_DIR",
    "JUPYTER_DATA_DIR",
    "JUPYTER_RUNTIME_DIR",
    "IPYTHONDIR",
    "JUPYTERLAB_SETTINGS_DIR",
    "JUPYTERLAB_WORKSPACES_DIR",
)
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
_KERNEL = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """One server and one browser for all the tests of a module."""
    with running_lab(tmp_path_factory.mktemp("lab"), program("chromium")) as started:
        yield started


@contextmanager
def running_lab(folder, chromium, application="jupyterlab"):
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE_MS)
    with _server(folder, application) as (url, token), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_QUIET)
        try:
            yield Lab(browser, folder / "work", url, token, "lab/tree" if application == "jupyterlab" else "notebooks")
        finally:
            browser.close()


@contextmanager
def _server(folder, application):
    places = {name: folder / name.lower() for name in _FOLDERS}
    for plugin, settings in _SETTINGS.items():
        path = places["JUPYTERLAB_SETTINGS_DIR"] / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings))
    (folder / "work").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    token = secrets.token_hex(16)
    env = {name: value for name, value in os.environ.items() if not name.startswith(("AGENTNB_", "OPENAI_"))}
    env["AGENTNB_CREDENTIALS"] = str(folder / "credentials.json")
    env |= {name: str(place) for name, place in places.items()}
    # The kernel's specification says plain `python`.
    env |= {"JUPYTER_TOKEN": token, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"}
    env |= {"OPENAI_BASE_URL": "http://127.0.0.1:9/v1"}
    command = [sys.executable, "-m", application, "--no-browser", "--allow-root", "--ip=127.0.0.1", f"--port={port}"]
    command += [f"--ServerApp.root_dir={folder / 'work'}", "--ServerApp.port_retries=0", "--LabApp.news_url=None"]
    command += ["--LabApp.expose_app_in_browser=True", "--JupyterNotebookApp.expose_app_in_browser=True"]
    command += [
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]

    def is_listening():
        assert server.poll() is None, (folder / "server.log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with (folder / "server.log").open("w") as log, subprocess.Popen(command, env=env, stdout=log, stderr=log) as server:
        try:
            until(is_listening, 120)
            yield f"http://127.0.0.1:{port}", token
        finally:
            server.terminate()


class Lab:
    def __init__(self, browser, folder, url, token, route):
        self.folder = folder
        """The kernels' working folder."""
        self._browser, self._url, self._token, self._route = browser, url, token, route
        self._numbers = count()

    def open(self, *cells, name=None, width=1200, height=1600, scale=1):
        """A new notebook of these code cells, in a page and a kernel of its own. That takes seconds: share it."""
        name = name or f"notebook{next(self._numbers)}"
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells or [""]])
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
        nbformat.write(notebook, self.folder / f"{name}.ipynb")
        page = self._browser.new_page(viewport={"width": width, "height": height}, device_scale_factor=scale)
        page.set_default_timeout(PATIENCE_MS)
        opened = Notebook(page, self.folder / f"{name}.ipynb")
        page.goto(f"{self._url}/{self._route}/{name}.ipynb?token={self._token}&reset")
        opened.wait_for_kernel()
        page.locator("#jupyterlab-splash").wait_for(state="detached")
        page.evaluate("window.jupyterapp.shell.collapseLeft()")
        return opened


class Notebook:
    def __init__(self, page, path):
        self.page, self.path = page, path
        self.refused = []
        """Every address off this machine that the page asked for. None is ever fetched."""
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1[:/])"), self._refuse)

    def _refuse(self, route):
        self.refused.append(route.request.url)
        route.abort()

    def wait_for_kernel(self):
        self.page.wait_for_function(f"{_KERNEL}?.connectionStatus === 'connected' && {_KERNEL}.status === 'idle'")

    def cell(self, index):
        return self.page.locator(".jp-Notebook .jp-CodeCell").nth(index)

    def run(self, index, source=None, *, wait=True):
        """Run a cell, with new `source` if given, and return it as a locator. Widgets appear a moment later."""
        self.page.evaluate(
            """async ([index, source, wait]) => {
                const notebook = window.jupyterapp.shell.currentWidget.content;
                if (source !== null) notebook.widgets[index].model.sharedModel.setSource(source);
                notebook.activeCellIndex = index;
                notebook.deselectAll();
                const running = window.jupyterapp.commands.execute("notebook:run-cell");
                if (wait) await running;
            }""",
            [index, source, wait],
        )
        outputs = self.outputs(index) if wait else []
        errors = ["\n".join(output["traceback"]) for output in outputs if output["output_type"] == "error"]
        assert not errors, errors[0]
        return self.cell(index)

    def outputs(self, index):
        """A cell's outputs, as they would be saved."""
        script = "index => window.jupyterapp.shell.currentWidget.content.widgets[index].model.toJSON().outputs"
        return self.page.evaluate(script, index)

    def evaluate(self, expression):
        """The value of a Python expression in the kernel, by way of JSON."""
        wrapped = f"__import__('json').dumps(({expression}), default=str).encode().hex()"
        reply = self.page.evaluate(
            f"""async (value) => {{
                const future = {_KERNEL}.requestExecute({{ code: "", silent: true, user_expressions: {{ value }} }});
                return (await future.done).content.user_expressions.value;
            }}""",
            wrapped,
        )
        assert reply["status"] == "ok", f"{reply['ename']}: {reply['evalue']}"
        return json.loads(bytes.fromhex(reply["data"]["text/plain"].strip("'")))

    def command(self, name, **arguments):
        self.page.evaluate(
            "async ([name, args]) => { await window.jupyterapp.commands.execute(name, args) }", [name, arguments]
        )

    def theme(self, name):
        """`Light` or `Dark`."""
        self.command("apputils:change-theme", theme=f"JupyterLab {name}")
        self.page.locator(f'body[data-jp-theme-name="JupyterLab {name}"]').wait_for(state="attached")
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")
