"""`voxloom review`: its queue, whom it lets in, and the page in Chromium."""

import io
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import soundfile

from support import published
from support.browser import chromium, needs_chromium
from support.synthetic_results import decode, project_with
from support.workspace import SAMPLE, Workspace, experiment
from voxloom.corpus.corrections import CorrectionsFile
from voxloom.corpus.utterance_table import Listed, read_utterances
from voxloom.review.server import Review, make_app
from voxloom.util.files import read_json, read_tsv, write_tsv

HOSTILE = '=1+1 <img src=x onerror=console.error("ran")> "one'
ROWS = {
    "fine": {},
    "sure": {"labelled_by": "model", "confidence": "0.99", "speaker": "spk10"},
    "missed": {"split": "test"},
    "unsure": {"labelled_by": "model", "confidence": "0.5", "speaker": "spk1"},
    "suspect": {"split": "left out", "note": "suspect: other words", "hypothesis": "four"},
}


@pytest.fixture
def client(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scored = [{"id": "missed", "speaker": "", "text": "one two three", "seconds": 1}]
    project = project_with({"train": scored, "test": scored}, {"asr": experiment(corpus="mine")})
    decode(project, "asr", "test", scored, ["one too three"])
    soundfile.write("a.wav", np.stack([np.zeros(80000), np.ones(80000) / 2], 1), 8000)
    usual = Listed(
        "", "train", "a.wav", "1.000", "3.000", "", "one two three", "source", channel="1"
    )
    rows = [usual._replace(id=name, **cells) for name, cells in ROWS.items()]
    write_tsv(project.paths.utterances("mine"), Listed._fields, rows)
    return make_app(Review(lambda: project), "secret").test_client()


def queue(client, **filters):
    found = client.get("/secret/queue", query_string=filters).json
    query = {"version": found["version"], "number": found["numbers"]}
    return [row["id"] for row in client.get("/secret/rows", query_string=query).json]


def post(client, name, *change, was=("", "", ""), **options):
    body = {"corpus": "mine", "id": name, "change": change, "was": was}
    return client.post("/secret/correct", json=body, **options)


def test_the_queue_puts_first_what_most_needs_an_ear_and_filters_exactly(client):
    assert queue(client) == ["suspect", "unsure", "missed", "sure", "fine"]
    assert queue(client, speaker="spk1") == ["unsure"]
    assert queue(client, experiment="asr") == queue(client, split="test") == ["missed"]
    assert post(client, "fine", "", "spk1", "yes").status_code == 200
    assert "fine" not in queue(client) and queue(client, state="done", speaker="spk1") == ["fine"]


def test_it_plays_an_utterances_own_channel_with_the_audio_around_it(client):
    samples, rate = soundfile.read(io.BytesIO(client.get("/secret/audio?corpus=mine&id=fine").data))
    assert len(samples) == 5 * rate and samples.min() > 0.8
    Path("a.wav").unlink()
    assert "a.wav: missing audio" in client.get("/secret/audio?corpus=mine&id=fine").json["error"]


def test_a_stale_tab_is_told_what_the_row_is_now(client):
    post(client, "fine", "first", "", "yes")
    reply = post(client, "fine", "second", "", "yes")
    assert (reply.status_code, reply.json["change"]) == (409, ["first", "", "yes"])
    assert post(client, "fine", "second", "", "yes", was=reply.json["change"]).status_code == 200


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("/secret/", {"Host": "localhost:9999"}, 200),
        ("/", {}, 403),
        ("/secre/project", {}, 403),
        ("/other/page/review.js", {}, 403),
        ("/secret/project", {"Host": "rebound.example"}, 400),
        ("/secret/project", {"Origin": "http://localhost:1"}, 403),
        ("/secret/audio?corpus=mine&id=fine", {"Sec-Fetch-Site": "same-site"}, 403),
        ("/secret/audio?corpus=mine&id=../config.yaml", {}, 409),
        ("/secret/page/../server.py", {}, 404),
        ("/secret/rows?version=0&number=0", {}, 409),
    ],
)
def test_it_lets_no_one_else_in(client, path, headers, status):
    reply = client.get(path, headers=headers)
    assert (
        reply.status_code == status
        and "default-src 'self'" in reply.headers["Content-Security-Policy"]
    )


def test_a_bad_correction_is_refused_and_writes_nothing(client):
    replies = [
        post(client, "fine", "one", "", "yes", headers={"Origin": "null"}),
        post(client, "fine", "one", "", "perhaps"),
        post(client, "fine", 1, 2),
        post(client, "fine", "...", "", "yes"),
        post(client, "fine", "one " * 10**6, "", "yes"),
        post(client, "nobody", "one", "", "yes"),
        client.post("/secret/correct", data="id=fine"),
    ]
    assert [reply.status_code for reply in replies] == [403, 400, 400, 422, 413, 409, 415]
    assert not Path("corrections/mine.tsv").exists()


@contextmanager
def serving(workspace, port=0):
    server = Workspace.start(
        workspace, [sys.executable, "-m", "voxloom", "review", "--port", str(port)]
    )
    try:
        yield server.stdout.readline().split()[1]
    finally:
        server.kill()
        server.communicate()


def opened(browser, address, complaints):
    page = browser.new_page()
    page.on("pageerror", complaints.append)
    page.on("console", lambda m: "Failed to load" in m.text or complaints.append(m.text))
    page.on(
        "request",
        lambda r: (
            r.url.startswith((address.partition("#")[0], "blob:", "data:"))
            or complaints.append(r.url)
        ),
    )
    page.goto(address)
    return page


def press(page, key, then):
    page.keyboard.press(key)
    page.wait_for_selector(f"#message:has-text('{then}')")


@pytest.mark.long
@pytest.mark.forks
@needs_chromium
def test_from_an_empty_project_to_a_retrained_model(workspace):
    published.parakeet(workspace.folder / "teacher")
    (workspace.folder / "clips").mkdir()
    for clip in sorted(SAMPLE.glob("audio/train-*.opus"))[:14]:
        shutil.copy(clip, workspace.folder / "clips")
    label = {"model": "teacher", "min_confidence": 0}
    workspace.config["corpora"] = {"digits": {"format": "folder", "path": "clips", "label": label}}
    workspace.config["experiments"]["asr"] = experiment(augment=[], train={"steps": 2})
    workspace.snakemake_command()
    paths, complaints = workspace.project.paths, []
    file = CorrectionsFile(workspace.folder / "corrections/digits.tsv")
    with chromium() as browser:
        with serving(workspace) as address:
            page = opened(browser, address, complaints)
            page.wait_for_selector("#empty:has-text('Run `snakemake manifests`')")
            assert "check some with `voxloom review`" in workspace.snakemake()
            first_model = (paths.model("asr") / "model.safetensors").read_bytes()
            page.reload()
            page.wait_for_selector("#words .now")
            other_tab = opened(browser, address, complaints)
            other_tab.wait_for_selector("#wave[data-loaded]")

            for text in HOSTILE, *["one two three"] * 6:
                name = page.inner_text("#name")
                page.fill("#text", text)
                press(page, "Enter", f"{name} is accepted")
            press(page, "Alt+x", "is dropped")
            press(page, "Alt+z", "is as it was")
            page.keyboard.press("Tab")
            page.keyboard.type("Ann")
            press(page, "Alt+ArrowDown", "is saved")
            press(page, "Alt+x", "is dropped")
            press(other_tab, "Enter", "Another tab or program has changed")
            assert [row.keep for row in file.read().values()] == ["yes"] * 7 + ["", "no"]
            page.fill("#text", "four five")
        press(page, "Enter", "has stopped")

        output = workspace.snakemake()
        assert "transcribed" not in output and "7 checked, and 1 left out" in output
        with serving(workspace, address.split(":")[2].partition("/")[0]) as address:
            page = opened(browser, address + "#state=&experiment=asr", complaints)
            page.wait_for_selector("#heard:has-text('asr hears')")
            page.select_option("[name=experiment]", "")
            page.wait_for_selector("#tally:has-text('of 14')")
            assert "four five" in page.evaluate("JSON.stringify(localStorage)")
    assert complaints == [] and next(iter(file.read().values())).text == HOSTILE
    assert (paths.model("asr") / "model.safetensors").read_bytes() != first_model
    rows = list(read_utterances(paths.utterances("digits")))
    assert {row.labelled_by for row in rows if row.split in ("valid", "test")} == {"correction"}
    assert read_json(paths.scores("asr", "test"))["utterances"]
    assert "Ann" in {row.speaker for row in rows}


@pytest.mark.long
@pytest.mark.forks
def test_a_voice_speaks_any_scored_utterance(workspace, monkeypatch):
    voice = experiment("vits", augment=[], train={"steps": 1}, decode={"samples": 1})
    workspace.config["experiments"] = {"tts": voice}
    workspace.snakemake("results/experiments/tts/eval/test.json", "manifests")
    monkeypatch.chdir(workspace.folder)
    client = make_app(Review(lambda: workspace.project), "secret").test_client()
    for row in list(read_tsv(workspace.project.paths.hypotheses("tts", "test")))[:2]:
        wav = client.get(f"/secret/voice?corpus=digits&id={row['id']}&experiment=tts").data
        assert soundfile.info(io.BytesIO(wav)).duration > 0.1
