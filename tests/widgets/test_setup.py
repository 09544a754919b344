import base64
import json
import socket
import sys
import threading
from pathlib import Path

import httpx2
import pytest
from aiosmtpd.smtp import AuthResult
from bs4 import BeautifulSoup

import agentnb
from agentnb import Agent, ApiKey, Graph, OAuth, Tool
from agentnb.plugins.auth import credentials
from agentnb.spec.tags import Tag
from tests.support.lab import lab  # noqa: F401
from tests.support.machine import until
from tests.support.notebook import Notebook
from tests.support.server import Say
from tests.support.services import HERE, Answer, MailServer, WebServer, free_port

MAIL = {"host": "127.0.0.1", "sender": "bot@example.org"}
FLOW = """
from agentnb import Agent
from agentnb.dialects.flows import Flow
flow = Flow(agent=Agent("assistant"), tags={"shop": "Harbour"}, tasks=["Mail the word hello to #email"])
"""


class Panel:
    """Sends the forms that the panel shows, as its page does."""

    def __init__(self, widget):
        self.widget = widget.setup() if isinstance(widget, Graph) else widget

    @property
    def page(self):
        return BeautifulSoup("".join(self.widget.parts), "html.parser")

    @property
    def text(self):
        return self.page.get_text()

    @property
    def code(self):
        return self.page.pre.get_text() if self.page.pre else ""

    def send(self, action, form, typed, wait=True):
        self.widget._handle_custom_msg({"action": action, "form": form, "typed": typed}, [])
        until(lambda: not wait or form not in self.widget.busy)
        return self.text

    def press(self, name, /, boxes=None, *, wait=True, **more):
        button = next(each for each in self.page("button") if name in (each.get_text(), each.get("aria-label")))
        form = button.find_parent("form")
        typed = {each["name"]: each.get("value", "") for each in form.select("input:not([type=checkbox])")}
        typed |= {"kind": button["value"]} if button.has_attr("value") else {}
        given = (boxes or {}) | more
        assert given.keys() <= {each["name"] for each in form.select("input, select")}
        return self.send(form["data-action"], form["data-key"], typed | given, wait)

    def install(self, kind, sign_in=None, auth=None, secret=None, wait=True, **settings):
        self.press(kind)
        boxes = {f"setting.{name}": str(value) for name, value in settings.items()}
        if sign_in:
            self.send("choose_sign_in", "choice", {"sign_in": sign_in})
            boxes |= {"sign_in": sign_in, "secret": secret or ""} | {f"auth.{k}": v for k, v in (auth or {}).items()}
        return self.press("Install", boxes, wait=wait)


def plugins(graph):
    return {name: agent.plugins for name, agent in graph.workflow.agents.items() if agent.plugins}


def guarded_mail():
    def check(server, session, envelope, mechanism, given):
        return AuthResult(success=(given.login, given.password) == (b"bot", b"right-MARKER"), handled=False)

    return MailServer(auth_require_tls=False, authenticator=check)


def shop(seen):
    if seen.path == "/openapi.json":
        paths = {path: {"get": {}} for path in ("/health", "/stock/{tea}")} | {"/orders": {"post": {}}}
        return {"openapi": "3.0.0", "paths": paths}
    lets_in = seen.path == "/health" or seen.headers.get("Authorization") == "Bearer right-MARKER"
    return Answer(401) if not lets_in else Answer(404) if "stock" in seen.path else {"ok": True}


# Tags.


def test_tags_are_added_stay_text_and_are_removed():
    Path("notes.txt").write_text("The roof leaks.")
    panel = Panel(graph := Graph().add(agentnb.Template(name="note", template="#who #owner.email #later")))
    for name, value in (("#who", "<b>Kim</b>"), ("notes.txt", "notes.txt"), ("owner.email", "kim@example.org")):
        panel.press("Add tag", {"name": name, "value": value})
    assert "letters, digits" in panel.press("Add tag", {"name": "two words", "value": "x"})
    assert graph.run()["note"] == "<b>Kim</b> kim@example.org #later"
    assert "<b>Kim</b>" in panel.text and "Not declared, and so sent as written: #later." in panel.text
    panel.press("Remove #who")
    assert {tag.name: tag.file for tag in graph.workflow.tags.values()} == {
        "notes.txt": "notes.txt",
        "owner.email": None,
    }
    assert "Removed #who" in panel.send("remove_tag", "a second click", {"name": "who"})


@pytest.mark.parametrize(
    ("name", "given", "is_file"),
    [
        ("owner.email", "kim@example.org", False),
        ("owner.email", "kim@example.email", False),
        ("shop.site", "https://example.org", False),
        ("v1.name", "Kim", False),
        ("notes.txt", "https://example.org/raw?id=1", True),
        ("model.gms", "data/model.gms", True),
        ("report.final", "report.md#encoding=cp1251", True),
    ],
)
def test_a_dot_in_a_name_does_not_make_a_file(name, given, is_file):
    assert (Tag.written(name, given).file is not None) == is_file


def test_a_missing_file_script_or_program_is_refused():
    panel = Panel(graph := Graph())
    with WebServer() as site:
        site.script = lambda seen: Answer(404)
        assert "answered 404" in panel.press("Add tag", {"name": "page", "value": site.url, "file": "on"})
    assert "No such file" in panel.press("Add tag", {"name": "notes.txt", "value": "nots.txt"})
    assert "no such file" in panel.install("openapi", name="shop", spec="shop.yaml")
    assert "no script 'desk.py'" in panel.install("mcp", name="desk", command=f"'{sys.executable}' desk.py")
    assert "could not be started" in panel.install("mcp", name="desk", command="./no-such-program")
    assert "no folder" in panel.install("sql", folder="tables")
    assert "no file" in panel.install("sql", database="shop.sqlite")
    assert "'sender' is required" in panel.install("email", host="127.0.0.1")
    assert not graph.workflow.tags and not graph.workflow.agents and not panel.code


# Its work lasts.


def set_up(notebook):
    notebook(FLOW)
    panel = Panel(notebook["flow"])
    panel.press("Add tag", {"name": "email", "value": "kim@example.org"})
    panel.press("Remove #shop")
    panel.install("email", "Basic", {"user": "bot"}, port=free_port(), **MAIL)
    return panel


def state(graph):
    return dict(graph.workflow.tags), plugins(graph)


def test_its_work_comes_back_to_the_graph_that_the_notebook_builds_again_and_to_no_other():
    with Notebook() as notebook:
        set_up(notebook)
        done = state(notebook["flow"])
        notebook(FLOW)
        assert state(notebook["flow"]) == done and "added #email; removed #shop" in notebook.output.stdout
        notebook(FLOW.replace("flow =", "other ="))
        assert list(notebook["other"].workflow.tags) == ["shop"] and not plugins(notebook["other"])
    with Notebook() as notebook:  # After a restart, with no panel, and in the cell that builds it.
        notebook(f"{FLOW}\nrun = flow.start(paused=True)")
        assert state(notebook["run"].view.plan) == done
    with Notebook() as notebook:
        notebook("__session__ = 'another.ipynb'"), notebook(FLOW)
        assert not plugins(notebook["flow"])


def test_what_a_cell_says_afterwards_stands():
    with Notebook() as notebook:
        panel = set_up(notebook)
        notebook(FLOW.replace('"shop": "Harbour"', '"email": "lee@example.org"'))
        assert notebook["flow"].workflow.tags["email"].value == "lee@example.org"
        notebook("flow.agent.uninstall('email')"), notebook("pass")
        assert not plugins(notebook["flow"]) and "install" not in panel.code and "lee@example.org" in panel.text


def test_a_tag_that_was_changed_in_the_panel_stays_so_whenever_its_cell_runs():
    cells = ["%workflow tag first a", "%workflow tag owner Kim"]
    with Notebook() as notebook:
        for cell in cells:
            notebook(cell)
        Panel(notebook.graph).press("Add tag", {"name": "owner", "value": "Lee"})
    with Notebook() as notebook:
        for cell in cells * 2:
            notebook(cell)
            assert "Kim" not in repr(notebook.graph.workflow.tags)
        assert notebook.graph.workflow.tags["owner"].value == "Lee"
        Panel(notebook.graph).press("Add tag", {"name": "last", "value": "z"})
        notebook("%workflow reset")
        assert list(notebook.graph.workflow.tags) == ["last"]


def test_what_is_undone_in_the_panel_does_not_come_back():
    with Notebook() as notebook:
        panel = set_up(notebook)
        notebook(FLOW)
        panel.press("Remove #email"), panel.press("Uninstall")
        assert panel.code == "flow.untag('shop')"
        notebook(FLOW)
        assert state(notebook["flow"]) == ({}, {})


def test_its_lines_add_up_and_build_the_same_graph_elsewhere(monkeypatch):
    with Notebook() as notebook:
        panel = set_up(notebook)
        panel.press("files"), panel.press("Install", {"setting.folder": "it's", "agent": "clerk", "approve": "on"})
        panel.press("Add tag", {"name": "two words", "value": "x"})
        code, done = panel.code, state(notebook["flow"])
        notebook(code)
        assert state(notebook["flow"]) == done and set(done[1]) == {"assistant", "clerk"}
    monkeypatch.setenv("AGENTNB_HOME", "elsewhere")
    with Notebook() as notebook:
        notebook(FLOW), notebook("del Agent"), notebook(code)
        assert state(notebook["flow"]) == done


def test_run_all_passes_with_its_lines_in_a_cell():
    declared = "from agentnb import *\ngraph = Graph().add(Agent('clerk').install('workflows')).tag('a', 'b')"
    with Notebook() as notebook:
        notebook(declared)
        panel = Panel(notebook["graph"])
        panel.press("Remove #a"), panel.press("Uninstall")
        code = panel.code
        notebook(declared), notebook(code)
        assert state(notebook["graph"]) == ({}, {}) and "uninstall('workflows')" in code


def test_an_agent_that_it_made_comes_back_whichever_plugin_came_first():
    with Notebook() as notebook:
        notebook(declared := "import agentnb\ngraph = agentnb.Graph()")
        panel = Panel(notebook["graph"])
        panel.install("workflows"), panel.press("Uninstall"), panel.install("files", folder="notes")
        notebook(declared)
        assert list(notebook["graph"].workflow.agents["assistant"].installed) == ["files"]


def test_a_file_that_is_not_trusted_stays_so_and_cannot_ask_for_secrets():
    agent = Agent("clerk").install("http", hosts="127.0.0.1", auth=ApiKey("SITE_KEY"))
    Graph().add(agent, Tool(name="page", tool="http.get", arguments={"url": "x"})).save("graph.json")
    panel = Panel(graph := agentnb.load("graph.json"))
    panel.install("workflows")
    assert "not trusted" in panel.text and not panel.page.select("[type=password], [data-action=check]")
    assert "workflows" in graph.workflow.agents["clerk"].installed and "agents.clerk" in graph.workflow.untrusted


# Secrets and signing in.


def test_a_secret_in_the_wrong_box_is_refused_and_shown_nowhere(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "hunter2-of-the-shop")
    panel = Panel(graph := Graph())
    attempts = [
        lambda: panel.install("email", "Basic", {"user": "bot", "password_env": "hunter2"}, **MAIL),
        lambda: panel.install("http", "ApiKey", {"env": "HUNTER2"}, hosts="127.0.0.1"),
        lambda: panel.install("mcp", name="desk", command="python", env="hunter2"),
        lambda: panel.install("mcp", name="desk", command="python", env="hunter2=="),
        lambda: panel.install("sql", database="postgresql://kim:hunter2@127.0.0.1/shop"),
        lambda: panel.press("Add tag", {"name": "api_key", "value": "hunter2-hunter2"}),
        lambda: panel.press("Add tag", {"name": "note", "value": "hunter2-of-the-shop"}),
        lambda: panel.press("Add tag", {"name": "a.txt", "value": "http://127.0.0.1:9/a?token=hunter2"}),
    ]
    for attempt in attempts:
        assert "was emptied" in attempt()
        assert "hunter2" not in json.dumps(panel.widget.get_state(), default=str).lower()
    assert not graph.workflow.resources


@pytest.mark.slow
def test_the_values_for_an_mcp_command_reach_it_and_are_not_in_the_graph():
    panel = Panel(graph := Graph())
    command = f"'{sys.executable}' '{HERE / 'mcp_server.py'}'"
    assert "It answers." in panel.install("mcp", name="desk", command=command, env="PAT=hunter2, LEVEL='a b'")
    run = graph.add(Tool(name="seen", tool="desk.about", arguments={"variable": "PAT"})).run()
    assert run["seen"]["value"] == "hunter2"
    assert "env={'PAT': 'env:DESK_PAT', 'LEVEL': 'env:DESK_LEVEL'}" in panel.code
    assert "hunter2" not in panel.text + graph.to_json()


def test_a_mail_server_is_asked_whether_the_password_is_right():
    panel = Panel(graph := Graph())
    with guarded_mail() as mail:
        assert "refused the sign-in" in panel.install("email", "Basic", {"user": "bot"}, "wrong", **mail.settings)
        assert not plugins(graph) and not credentials.saved("EMAIL_PASSWORD")
        panel.install("email", "Basic", {"user": "bot"}, **mail.settings)
        assert "nothing was saved" in panel.press("Sign in", secret="wrong") and "Signed in" not in panel.text
        assert not credentials.saved("EMAIL_PASSWORD")
        assert "Signed in." in panel.press("Sign in", secret="right-MARKER") and not mail.messages
    assert "could not be checked" in panel.press("Check") and "Signed in" not in panel.text
    assert credentials.saved("EMAIL_PASSWORD") == "right-MARKER"


def test_a_key_is_tried_on_an_operation_that_needs_one_and_changes_nothing(monkeypatch):
    with WebServer() as site:
        site.script = shop
        panel = Panel(graph := Graph())
        panel.install("openapi", "ApiKey", name="shop", spec=f"{site.url}/openapi.json")
        assert "401" in panel.press("Sign in", secret="wrong-MARKER") and "Signed in" not in panel.text
        assert "Signed in." in panel.press("Sign in", secret="right-MARKER")
        assert {seen.method for seen in site.seen} == {"GET"}

        monkeypatch.setenv("SHOP_KEY", "expired-MARKER")
        panel = Panel(graph)
        assert "has not been checked" in panel.text
        assert "401" in panel.press("Check")
        assert "set in the environment" in panel.press("Sign in", secret="right-MARKER")


def test_a_service_that_lets_anybody_in_proves_no_key():
    with WebServer() as site:
        text = Panel(Graph()).install("http", "ApiKey", secret="any-MARKER", hosts=site.host)
    assert "no way to check it" in text and "Signed in" not in text


def test_oauth_is_finished_by_the_redirect_or_by_pasting():
    with WebServer() as provider:
        provider.script = lambda seen: {"access_token": "the-access-token", "token_type": "Bearer"}
        home = f"http://127.0.0.1:{free_port()}/callback"
        auth = OAuth(client_id="me", token_url=provider.url, authorize_url=provider.url, redirect_uri=home)
        panel = Panel(Graph().add(Agent("clerk").install("http", hosts=provider.host, auth=auth)))
        for finish in (httpx2.get, lambda url: panel.press("Finish", secret=url)):
            assert "Not signed in" in panel.text
            panel.press("Sign in")
            finish(f"{home}?code=abc&state={httpx2.URL(panel.page.a['href']).params['state']}")
            until(lambda: "Signed in." in panel.text)
            panel.press("Sign out")


def test_a_wrong_client_secret_is_not_kept():
    right = "Basic " + base64.b64encode(b"me:right-MARKER").decode()
    with WebServer() as provider:
        token, refusal = {"access_token": "a-token", "token_type": "Bearer"}, Answer(401, {"error": "invalid_client"})
        provider.script = lambda seen: token if seen.headers.get("Authorization") == right else refusal
        auth = OAuth(client_id="me", client_secret_env="SHOP_SECRET", token_url=provider.url)
        panel = Panel(Graph().add(Agent("clerk").install("http", hosts=provider.host, auth=auth)))
        assert "invalid_client" in panel.press("Sign in", secret="wrong") and not credentials.saved("SHOP_SECRET")
        assert "Signed in." in panel.press("Sign in", secret="right-MARKER")


def test_a_server_that_hangs_holds_up_no_cell_and_no_other_action():
    released = threading.Event()
    with WebServer() as site, Notebook() as notebook:
        site.script = lambda seen: released.wait(60) and shop(seen)
        settings = f"name='old', spec='{site.url}/openapi.json', auth=ApiKey('OLD_KEY')"
        notebook(f"from agentnb import *\ngraph = Graph().add(Agent('clerk').install('openapi', {settings}))")
        panel = Panel(notebook["graph"])
        assert not site.seen
        panel.install("openapi", name="shop", spec=f"{site.url}/openapi.json", wait=False)
        until(lambda: site.seen)
        panel.press("Install", wait=False)
        notebook("Plugin.openapi('own', {'openapi': '3.0.0', 'paths': {'/': {'get': {}}}})")
        assert "Added #a" in panel.press("Add tag", {"name": "a", "value": "b"}) and panel.widget.busy
        panel.widget.close(), notebook("graph = Graph().add(Agent('clerk'))")  # Run All, while it is still waiting.
        released.set()
        until(lambda: "shop" in notebook["graph"].workflow.agents["clerk"].installed)
    assert len(site.seen) == 1


@pytest.mark.slow
def test_in_jupyterlab_a_flow_is_set_up_and_mails_after_run_all_and_a_restart(request, server):
    from playwright.sync_api import expect

    def mails_whom_it_is_told(request):
        arguments = {"to": request["messages"][0]["content"].split()[-1], "subject": "Hi", "body": "hello"}
        return "Sent." if request["messages"][-1]["role"] == "tool" else Say(tools=[("email_send", arguments)])

    server.script = mails_whom_it_is_told
    model = f"flow.model = __import__('agentnb').Model('scripted', base_url='{server.url}')"
    with guarded_mail() as mail, socket.create_server(("127.0.0.1", 0)) as silent:
        notebook = request.getfixturevalue("lab").open(FLOW + model, "flow.setup()", "flow.run()")
        notebook.run(0)
        panel = notebook.run(1).locator(".agentnb-setup")

        def box(label):
            return panel.get_by_label(label, exact=True)

        def button(name):
            return panel.get_by_role("button", name=name, exact=True)

        def add_tag(name, value):
            box("Name of the tag").fill(name), box("Value of the tag").fill(value)
            box("Value of the tag").press("Enter")
            expect(panel).to_contain_text(f"#{name} {value}")
            expect(box("Name of the tag")).to_have_value("")

        def saved():
            state = notebook.evaluate("__import__('ipywidgets').Widget.get_manager_state()")
            return json.dumps([state, *map(notebook.outputs, range(3))])

        for name, value in mail.settings.items():
            box(name).fill(str(value))
        add_tag("spare", "one"), add_tag("email", "kim@example.org")
        button("Remove #spare").dblclick()
        expect(panel).to_contain_text("Removed #spare")
        box("sign-in").select_option("Basic")
        box("user").fill("bot"), box("password_env").fill("right-MARKER"), box("password").focus()
        assert "MARKER" not in saved()
        box("password").press("Enter")
        expect(box("password_env")).to_have_value("")
        button("Install").dblclick()
        expect(panel).to_contain_text("Installed email on assistant.")
        for secret, said in (("wrong-MARKER", "refused the sign-in"), ("right-MARKER", "Signed in.")):
            box("EMAIL_PASSWORD").fill(secret), box("EMAIL_PASSWORD").press("Enter")
            expect(panel).to_contain_text(said)

        button("openapi").click()
        box("name").fill("slow"), box("spec").fill(f"http://127.0.0.1:{silent.getsockname()[1]}/openapi.json")
        box("spec").press("Enter")
        expect(panel.locator("form[aria-busy=true]")).to_be_visible()
        assert notebook.evaluate("[each.name for each in flow.agent.plugins]") == ["email"]
        expect(panel.locator("form[aria-busy=true]")).to_be_visible()

        notebook.run(0), notebook.run(1), notebook.run(2)
        assert [each["To"] for each in mail.messages] == ["kim@example.org"]
        add_tag("email", "lee@example.org")
        notebook.page.evaluate("window.jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        notebook.wait_for_kernel()
        notebook.run(0), notebook.run(2), notebook.run(1)
        assert [each["To"] for each in mail.messages] == ["kim@example.org", "lee@example.org"]
        expect(panel.locator("pre")).to_contain_text("flow.tag('email', 'lee@example.org')")
    assert "MARKER" not in saved() and not notebook.refused
