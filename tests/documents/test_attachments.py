"""Files in prompts."""

import base64
import json
import os
import re
from pathlib import Path

import pandas as pd
import pypdfium2
import pytest

import agentnb
from agentnb import LLM, Agent, Budget, File, Files, Graph, Model, RunFailed, Team, Template
from agentnb.models import attachments
from agentnb.spec import tags
from tests.support import documents as make
from tests.support.server import Status
from tests.support.vendors import Vendor

pytestmark = pytest.mark.slow  # Files are read in processes of their own.


def asking(prompt="Before {{ item.file }} after", model=None, **options):
    return Graph("asking", model=model).add(LLM(name="answer", for_each="rows", prompt=prompt, **options))


def rows(*paths):
    return {"rows": pd.DataFrame({"file": [each if isinstance(each, File) else File(each) for each in paths]})}


def data_in(part):
    head, _, data = attachments.data_url_in(part).partition(";base64,")
    return head.removeprefix("data:"), base64.b64decode(data)


def texts_in(pdf):
    return [page.get_textpage().get_text_range() for page in pypdfium2.PdfDocument(pdf)]


@pytest.fixture
def server(server):
    server.script = lambda request: "seen"
    return server


def test_an_image_or_a_pdf_is_attached_where_it_is_printed(server):
    paths = make.image("a.png"), make.pdf("b.pdf", "one", "two")
    asking(concurrency=1).run(rows(*paths))
    for prompt, path, kind in zip(server.prompts, paths, ["image/png", "application/pdf"], strict=True):
        assert [prompt[0], prompt[2]] == [{"type": "text", "text": "Before "}, {"type": "text", "text": " after"}]
        assert data_in(prompt[1]) == (kind, path.read_bytes())


def test_any_other_document_gives_its_text_and_is_the_same_request_as_that_text(server):
    asking().run(rows(make.word("a.docx", "{{ Dear }} all")))
    asking().run({"rows": [{"file": "{{ Dear }} all"}]})
    assert server.prompts == ["Before {{ Dear }} all after"]


def test_the_row_of_a_page_attaches_only_that_page(server):
    make.pdf("inbox/a.pdf", "one", "two")
    asking(concurrency=1).add(Files(name="rows", pattern="inbox/*", by="page", concurrency=1)).run()
    assert [texts_in(data_in(prompt[1])[1]) for prompt in server.prompts] == [["one"], ["two"]]
    with pytest.raises(RunFailed, match="has no page 3: its last is 2"):
        asking().run(rows(File("inbox/a.pdf", page=3)))


@pytest.mark.parametrize(
    "prompt", ["{{ item }}", "{{ rows }}{{ item.x | default('') }}", "{{ item | tojson }}", "{{ item.file | trim }}"]
)
def test_a_file_is_attached_however_deep_it_is_printed(server, prompt):
    asking(prompt).run(rows(make.image("a.png")))
    assert [part["type"] for part in server.prompts[0]].count("image_url") == 1


def test_a_filter_that_cuts_a_file_is_an_error_and_its_name_is_only_text(server):
    with pytest.raises(RunFailed, match=r"cuts or changes the file a\.png"):
        asking("{{ (item.file | string)[:5] }}").run(rows(make.image("a.png")))
    asking("{{ item.file.name }}").run(rows("a.png"))
    assert server.prompts == ["a.png"]
    assert Graph().add(Template(name="t", template="{{ file }}")).run({"file": File("a.png")})["t"] == "a.png"


def test_text_cannot_forge_an_attachment(server):
    file = File(make.image("a.png"))
    run = asking().run(rows(file))
    described = run.calls().messages[0][-1]["content"]
    mark = tags.prompt("{{ file }}", {"file": file})
    forged = [json.dumps(described), repr(file), re.sub(r"\d", "1", mark), "data:image/png;base64,AAAA"]
    asking("{{ item }}", concurrency=1).run({"rows": [*forged, described]})
    assert server.prompts[1:-1] == forged and isinstance(server.prompts[-1], str)


def test_the_key_follows_the_content_and_not_the_name(server):
    given = rows(make.image("a.png"))
    asking().run(given)
    asking().run(rows(make.image("b.png")))
    assert len(server.requests) == 1
    make.image("a.png", "blue")
    asking().run(given)
    assert make.opened(data_in(server.prompts[1][1])[1]).getpixel((0, 0)) == (0, 0, 255)


def test_every_kind_that_prompts_attaches_and_so_do_examples(server):
    red, blue = File(make.image("red.png")), File(make.image("blue.png", "blue"))
    asking(examples=[{"file": blue, "output": "blue"}]).run(rows(red))
    shown = [data_in(each["content"][1])[1] for each in server.requests[0]["messages"] if each["role"] == "user"]
    assert shown == [blue.read_bytes(), red.read_bytes()]
    server.requests.clear()
    server.replies({"next": "one", "instruction": "Look."}, "red", {"next": "done", "instruction": ""})
    team = Team(name="team", prompt="Look: {{ file }}", agents=[Agent(name="one")])
    Graph().add(team).run({"file": red})
    assert [data_in(prompt[1])[1] for prompt in server.prompts] == [red.read_bytes()] * 3


def test_a_row_with_an_attachment_is_not_packed(server):
    asking(rows_per_call=5).run(rows(make.image("a.png"), make.image("b.png", "blue")))
    assert [len(prompt) for prompt in server.prompts] == [3, 3]


def test_a_recording_holds_no_bytes_and_replays_with_no_model(server, monkeypatch):
    given = rows(make.image("a.png"), make.word("b.docx", "Hello"))
    asking().run(given).record("calls.json")
    assert "base64" not in Path("calls.json").read_text()
    monkeypatch.delenv("AGENTNB_MODEL")
    assert asking().run(given, replay="calls.json")["answer"].answer.tolist() == ["seen", "seen"]
    make.image("a.png", "blue")
    with pytest.raises(RunFailed, match="sha256"):
        asking().run(given, replay="calls.json")
    assert len(server.requests) == 2


# Each provider.


def sent(vendor, body):
    """The media types and the base64 of what the last message attaches, from where this API has them."""
    match vendor.name:
        case "anthropic":
            parts = [(part["type"], part["source"]) for part in body["messages"][-1]["content"] if "source" in part]
            return [(kind, source["media_type"], base64.b64decode(source["data"])) for kind, source in parts]
        case "google":
            blobs = [part["inlineData"] for part in body["contents"][-1]["parts"] if "inlineData" in part]
            return [
                ("inlineData", each.get("mimeType") or each["mime_type"], base64.urlsafe_b64decode(each["data"]))
                for each in blobs
            ]
        case "openai":
            parts = [(p["type"], p.get("image_url") or p.get("file_data")) for p in body["input"][-1]["content"]]
            return [(kind, *data_in({"type": "", "image_url": {"url": url}})) for kind, url in parts if url]
    return [(part["type"], *data_in(part)) for part in body["messages"][-1]["content"] if part["type"] != "text"]


FORMS = {
    "chat": ("image_url", "file"),
    "openai": ("input_image", "input_file"),
    "anthropic": ("image", "document"),
    "google": ("inlineData", "inlineData"),
}


@pytest.fixture
def vendor(request):
    yield (vendor := Vendor(request.param))
    vendor.close()


@pytest.mark.parametrize("batch", [False, True], ids=["live", "batch"])
@pytest.mark.parametrize("vendor", FORMS, indirect=True)
def test_each_provider_gets_its_own_form(vendor, batch):
    vendor.script = lambda heard: "seen"
    picture, pdf = make.image("a.jpg"), make.pdf("b.pdf", "one")
    graph = Graph(model=vendor.model()).add(LLM(name="answer", prompt="Compare {{ a }} {{ b }} now"))
    run = graph.run({"a": File(picture), "b": File(pdf)}, batch=batch)
    vendor.finish()
    assert run.resume().wait()["answer"] == "seen"
    (heard,) = vendor.jobs["job0"].requests.values() if batch else vendor.heard
    forms = FORMS[vendor.name]
    expected = [(forms[0], "image/jpeg", picture.read_bytes()), (forms[1], "application/pdf", pdf.read_bytes())]
    assert sent(vendor, heard.body) == expected


@pytest.mark.parametrize(("vendor", "name"), [("azure", None), ("chat", "claude-haiku-5-5")], indirect=["vendor"])
def test_a_server_known_to_lack_or_drop_pdfs_gets_a_picture_of_each_page(vendor, name):
    vendor.script = lambda heard: "seen"
    asking(model=vendor.model(name)).run(rows(make.pdf("a.pdf", "one", "two")))
    assert [each[:2] for each in sent(vendor, vendor.heard[0].body)] == [("image_url", "image/png")] * 2


def test_a_server_that_refuses_a_pdf_gets_pictures_from_then_on(server):
    server.script = lambda r: Status(500, "unsupported content[].type") if r.prompt[1]["type"] == "file" else "seen"
    with pytest.warns(agentnb.AgentnbWarning, match="sent a picture of each page"):
        asking(concurrency=1).run(rows(make.pdf("a.pdf", "one"), make.pdf("b.pdf", "two")))
    assert [prompt[1]["type"] for prompt in server.prompts] == ["file", "image_url", "image_url"]


def test_a_picture_is_made_to_fit(server):
    from PIL import Image

    exif = Image.Exif()
    exif[274] = 6
    Image.frombytes("RGB", (1300, 1000), os.urandom(3_900_000)).save("noise.png", compress_level=0)
    make.image("fax.tif", save_all=True, append_images=[make.picture(size=(20, 10))])
    given = rows(make.image("wide.png", size=(16_000, 20)), make.image("phone.jpg", exif=exif), "fax.tif", "noise.png")
    asking("{{ item.file }}", concurrency=1).run(given)
    found = [[data_in(part) for part in prompt] for prompt in server.prompts]
    assert [[make.opened(data).size for _, data in each] for each in found] == [
        [(8000, 10)],
        [(30, 40)],
        [(40, 30), (20, 10)],
        [(1300, 1000)],
    ]
    assert found[2][0][0] == "image/png" and len(base64.b64encode(found[3][0][1])) < 5_000_000


@pytest.mark.parametrize("vendor", ["anthropic"], indirect=True)
def test_a_request_past_the_providers_limits_is_not_sent(vendor):
    with pytest.raises(RunFailed, match=r"long\.pdf, the request has 601 pages, past the limit of 600.*by='page'"):
        asking(model=vendor.model()).run(rows(make.pdf("long.pdf", *[[]] * 601)))
    large = make.written("large.pdf", b"%PDF-1.4\n%" + b"x" * 24_000_000 + b"\n" + make.pdf("a.pdf", "a").read_bytes())
    with pytest.raises(RunFailed, match="bytes in base64, past the limit"):
        asking(model=vendor.model()).run(rows(large))
    assert not vendor.heard


def test_what_a_model_cannot_take_is_an_error(server):
    given = rows(make.image("a.png"))
    with pytest.raises(RunFailed, match=r"a\.png, which is an image, and the embedded model reads only text"):
        asking(model=Model("local")).run(given)
    with pytest.raises(RunFailed, match=r"The system message prints a\.png"):
        asking("Hello", system="{{ item.file }}").run(given)
    with pytest.raises(RunFailed, match=r"b\.pdf cannot be read: it is encrypted"):
        asking().run(rows(make.pdf("b.pdf", "one", password="open sesame")))
    assert not server.requests
    server.script = lambda request: Status(500, "image input is not supported")
    with pytest.raises(RunFailed, match="refused the prompt's image or PDF: image input is not supported"):
        asking().run(given)
    assert len(server.requests) == 1


# Cost.


def test_a_budget_sets_aside_what_the_pages_may_cost(server):
    short, long = make.pdf("short.pdf", "one"), make.pdf("long.pdf", *["a page"] * 30)
    run = asking(concurrency=1).run(rows(short, long), budget=Budget(tokens=20_000))
    assert (run.status, len(server.requests)) == ("paused", 1)
    assert run.resume(budget=Budget(tokens=200_000)).wait().status == "completed"


@pytest.mark.parametrize("vendor", ["chat"], indirect=True)
def test_an_estimate_grows_with_the_pages(vendor):
    vendor.script = lambda heard: "seen"
    graph = asking(model=vendor.model())
    graph.run(rows(make.pdf("short.pdf", "one")))
    estimate = graph.estimate(rows("short.pdf", make.pdf("long.pdf", *["a page"] * 10))).iloc[0]
    assert (estimate.calls, estimate.cached) == (1, 1) and 9000 < estimate.tokens < 11_000
