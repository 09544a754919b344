import json

import httpx2
import ipywidgets as w
import pytest

import agentnb
from agentnb import Agent, ApiKey, Graph, OAuth, Tool
from tests.support.lab import lab  # noqa: F401
from tests.support.machine import until
from tests.support.services import WebServer, free_port


class Panel:
    """Presses and types as a user does."""

    def __init__(self, graph):
        self.widget = graph.setup()

    def all(self, kind, widget=None):
        widget = widget or self.widget
        inside = [each for child in getattr(widget, "children", ()) for each in self.all(kind, child)]
        return [widget] * isinstance(widget, kind) + inside

    def type(self, label, text):
        (box,) = (each for each in self.all(w.Text) if label == each.description or each.placeholder.startswith(label))
        box.value = text

    def press(self, name):
        next(each for each in self.all(w.Button) if each.description == name).click()

    @property
    def text(self):
        return " ".join(each.value for each in self.all(w.HTML))


def test_tags_are_added_and_stay_text():
    panel = Panel(graph := Graph())
    for name, value in (("#who", "<b>Kim</b>"), ("notes.txt", "data/notes.txt"), ("two words", "x")):
        panel.type("email, or", name), panel.type("A value", value), panel.press("Add tag")
    assert [(tag.value, tag.file) for tag in graph.workflow.tags.values()] == [
        ("<b>Kim</b>", None),
        (None, "data/notes.txt"),
    ]
    assert "&lt;b&gt;Kim" in panel.text and "letters, digits" in panel.text


def test_installing_says_what_is_missing_and_keeps_what_was_typed():
    panel = Panel(graph := Graph())
    panel.type("host", "127.0.0.1"), panel.press("Install")
    assert "sender" in panel.text and not graph.workflow.agents
    panel.type("sender", "bot@example.org"), panel.type("port", "2525"), panel.press("Install")
    assert graph.workflow.agents["assistant"].installed["email"].port == 2525
    panel.press("Uninstall")
    assert not graph.workflow.agents["assistant"].plugins


def test_a_file_that_is_not_trusted_stays_so_and_cannot_ask_for_secrets():
    agent = Agent("clerk").install("http", hosts="127.0.0.1", auth=ApiKey("SITE_KEY"))
    Graph().add(agent, Tool(name="page", tool="http.get", arguments={"url": "x"})).save("graph.json")
    panel = Panel(graph := agentnb.load("graph.json"))
    panel.all(w.ToggleButtons)[0].value = "workflows"
    panel.press("Install")
    assert "not trusted" in panel.text and not panel.all(w.Password)
    assert "workflows" in graph.workflow.agents["clerk"].installed and "agents.clerk" in graph.workflow.untrusted


def test_oauth_is_finished_by_the_redirect_or_by_pasting():
    with WebServer() as provider:
        provider.script = lambda seen: {"access_token": "the-access-token", "token_type": "Bearer"}
        home = f"http://127.0.0.1:{free_port()}/callback"
        auth = OAuth(client_id="me", token_url=provider.url, authorize_url=provider.url, redirect_uri=home)
        panel = Panel(Graph().add(Agent("clerk").install("http", hosts=provider.host, auth=auth)))
        for finish in (httpx2.get, lambda url: (panel.type("If its last", url), panel.press("Finish"))):
            until(lambda: "Not signed in" in panel.text)
            panel.press("Sign in")
            finish(f"{home}?code=abc&state={panel.text.partition('state=')[2].partition('&')[0]}")
            until(lambda: "Signed in." in panel.text and not panel.widget._consents)
            panel.press("Sign out")


@pytest.mark.slow
def test_in_jupyterlab_a_plugin_is_installed_and_signed_in_and_the_key_is_kept_nowhere(request):
    from playwright.sync_api import expect

    with WebServer() as site:
        call = f"graph.add(Tool(name='page', tool='http.get', arguments={{'url': '{site.url}'}})).run()['page']"
        notebook = request.getfixturevalue("lab").open(
            "from agentnb import Graph, Tool\ngraph = Graph()\ngraph.setup()", call
        )
        panel = notebook.run(0).locator(".agentnb-setup")
        panel.get_by_role("button", name="http", exact=True).click()
        panel.get_by_label("hosts").fill(site.host)
        panel.get_by_label("sign-in").select_option("ApiKey")
        panel.get_by_label("env", exact=True).fill("SITE_KEY")
        panel.get_by_role("button", name="Install", exact=True).click()
        panel.get_by_placeholder("SITE_KEY").fill("typed-MARKER-key")
        panel.get_by_role("button", name="Sign in").click()
        expect(panel).to_contain_text("Signed in.")
        notebook.run(1)
    assert site.seen[0].headers["Authorization"] == "Bearer typed-MARKER-key"
    state = notebook.evaluate("__import__('ipywidgets').Widget.get_manager_state()")
    assert "MARKER" not in json.dumps([state, notebook.outputs(0), notebook.outputs(1)])
