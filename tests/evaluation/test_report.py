"""The report, in headless Chromium."""

import csv
import re
from contextlib import contextmanager

import numpy as np
import pytest
import soundfile

from support.browser import chromium, needs_chromium
from support.small_project import SmallProject
from support.synthetic_results import decode, project_with, random_project
from support.workspace import experiment
from voxloom.evaluation.report.page import render, write
from voxloom.util.files import write_json
from voxloom.workflow.relocation import Location
from voxloom.workflow.schedule import Schedule

HOSTILE = '<script>console.error("ran")</script> one <img src=x onerror=alert(1)>'
# The length of each clip once decoded, and the share of each picture that is drawn on.
MEASURE = """async () => {
  const sound = new OfflineAudioContext(1, 1, 24000);
  const seconds = await Promise.all([...document.querySelectorAll("audio")].map(async ({src}) => {
    const bytes = Uint8Array.from(atob(src.split(",")[1]), (char) => char.charCodeAt(0));
    return (await sound.decodeAudioData(bytes.buffer)).duration;
  }));
  const inked = [...document.images].map((image) => {
    const [width, height] = [image.naturalWidth, image.naturalHeight];
    const canvas = new OffscreenCanvas(width, height).getContext("2d");
    canvas.drawImage(image, 0, 0);
    const values = canvas.getImageData(0, 0, width, height).data;
    return values.filter((value, at) => at % 4 == 3 && value).length / width / height;
  });
  return {seconds, inked, text: document.body.textContent};
}"""


@pytest.mark.forks
def test_an_unfinished_run_has_a_report(prepared):
    prepared.train("asr", fault="SIGTERM:0:5", ok=False)
    prepared.snakemake_command()
    page = (prepared.folder / prepared.voxloom("report").strip()).read_text("utf-8")
    assert "not scored yet" in page and "stopped, step 6 of" in page
    assert 'alt="A chart of loss"' in page and "augmented copies<td>+30" in page


@pytest.fixture
def scored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return random_project({"good": (0.1, 0.2), "fair": (0.2, 0.4), "lucky": (0.3, 0.0)}, 60)


def opening(project):
    return re.sub(r"<[^>]+>", "", render(project).partition("</h1>")[2].partition("<nav>")[0])


def test_the_report_opens_with_the_best_on_valid_and_whether_that_is_real(scored):
    said = " ".join(opening(scored).split())
    assert "The best of 3 on valid of mine is good" in said and "Needs attention" not in said
    assert re.search(r"ahead of the runner-up, fair. The difference is real .* 20 speakers", said)


def test_the_report_opens_with_what_needs_attention(scored):
    for name, message in ("fair", "The loss is not falling."), ("good", "It is learning."):
        verdict = {"message": message, "is_learning": name == "good"}
        write_json(scored.paths.run(name).verdict, verdict)
    sizes = {"utterances": 60, "hours": 1, "speakers": 20, "rejected": 3}
    write_json(scored.paths.split_summary("mine", "train"), sizes)
    said = opening(scored)
    assert "fair: The loss is not falling." in said and "mine: The import rejected 3 rows" in said
    assert "It is learning" not in said


@pytest.mark.forks
def test_a_second_config_keeps_the_firsts_report(tmp_path):
    project = SmallProject.create(tmp_path)
    project.config["experiments"] = {}
    assert "results/report.html" in project.snakemake()
    first = (project.results / "report.html").read_text("utf-8")
    (tmp_path / "other").mkdir()
    other = {"corpora": {"second": project.config["corpora"]["digits"]}}
    write_json(tmp_path / "other/config.yaml", other)
    assert "reports/other-config.html" in project.snakemake("--configfile", "other/config.yaml")
    pages = {path.stem: path.read_text("utf-8") for path in project.results.rglob("*.html")}
    assert pages["config"] == first != pages["other-config"] == pages["report"]


@contextmanager
def browsing(report, **options):
    """Fails if the page complains, or asks for anything outside itself."""
    complaints, requests, address = [], [], report.absolute().as_uri()
    with chromium(offline=True, **options) as browser:
        page = browser.new_page()
        page.on("console", complaints.append)
        page.on("pageerror", complaints.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        yield page
    assert complaints == []
    assert {url for url in requests if not url.startswith("data:")} == {address}


@needs_chromium
def test_utterances_can_be_found_and_sorted_on_a_phone(scored):
    rows = [{"id": HOSTILE, "speaker": HOSTILE, "text": f"你好 {'long' * 99} {HOSTILE}"}]
    rows += [{"id": f"u{number}", "speaker": "", "text": "one two"} for number in range(30)]
    decode(scored, "lucky", "test", rows, [HOSTILE, "one", *["one two"] * 29])
    write(scored, "config")
    phone = {"viewport": {"width": 360, "height": 740}, "color_scheme": "dark"}
    with browsing(scored.paths.report, **phone) as page:
        found = page.locator("#rows li")
        page.select_option("#split", label="lucky, test")
        page.wait_for_selector("#tally:has-text('31 of 31')")
        assert found.count() == 25 and HOSTILE in found.first.text_content()
        page.click("#more")
        assert found.count() == 31
        page.select_option("#order", "wer")
        assert found.first.locator("del").all_text_contents() == ["two"]
        page.fill("#search", "你好")
        assert found.count() == 1
        page.click("#results ~ table a:has-text('lucky')")
        page.wait_for_selector("#experiment-lucky[open]")
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_stale_or_useless_model_is_not_called_the_best(scored, monkeypatch):
    monkeypatch.setattr(Schedule, "out_of_date", lambda _, name, split: "edited" * (name == "good"))
    assert 'class="best"' not in render(scored)
    assert "good scored better, but is out of date. Of the rest" in opening(scored)
    for name in "fair", "lucky":
        decode(scored, name, "valid", [{"id": "u", "speaker": "", "text": "one"}], ["two"])
    assert 'class="best"' not in render(scored) and "best of" not in opening(scored)


@needs_chromium
def test_each_speakers_worst_plays_alone_after_a_move_and_after_back(tmp_path, monkeypatch):
    (old := tmp_path / "old").mkdir()
    monkeypatch.chdir(old)
    seconds = {"spk1": 20, "spk10": 3, "gone": 1}
    rows = [{"id": s, "speaker": s, "text": "one", "seconds": n} for s, n in seconds.items()]
    project = project_with(
        dict.fromkeys(("train", "valid", "test"), rows), {"asr": experiment(corpus="mine")}
    )
    for name in "spk1", "spk10":
        soundfile.write(f"{name}.wav", 0.1 * np.sin(np.arange(16000 * seconds[name]) / 9), 16000)
    decode(project, "asr", "valid", rows, ["two"] * 3)
    decode(project, "asr", "test", rows[:2], ["two", "one"])
    Location(project.paths).update()
    monkeypatch.chdir(old.rename(tmp_path / "new"))
    write(project, "config")
    assert "1 of the recordings cannot be played here" in opening(project)
    with browsing(project.paths.report) as page:
        page.wait_for_selector("#tally:has-text('3 of 3')")
        listed = page.inner_text("#rows")
        assert "the first 15 s of 20.0" in listed and "not played: missing audio" in listed
        play = "async (n) => { const all = [...document.querySelectorAll('#rows audio')];"
        play += "await all[n].play(); return all.map((audio) => audio.paused); }"
        assert [page.evaluate(play, n) for n in (0, 1)] == [[False, True], [True, False]]
        page.select_option("#split", label="asr, test")
        page.fill("#search", "spk1")
        page.wait_for_selector("#tally:has-text('1 of 2')")
        page.goto("data:text/plain,elsewhere")
        page.go_back()
        page.wait_for_selector("#tally:has-text('1 of 2')")


@pytest.mark.slow
@needs_chromium
def test_clips_play_and_charts_are_drawn(workspace):
    with (workspace.folder / "sample/test.csv").open("a", encoding="utf-8", newline="") as table:
        csv.writer(table).writerow([HOSTILE, "audio/test-020.opus", HOSTILE, HOSTILE, "en"])
    workspace.config["experiments"]["tts"] = experiment("vits", augment=[], train={"steps": 4})
    workspace.snakemake()
    with browsing(workspace.project.paths.report) as page:
        found = page.evaluate(MEASURE)
    assert HOSTILE in found["text"] and found["text"].count("the real recording") == 3
    assert len(found["seconds"]) >= 9 and min(found["seconds"]) > 0.1
    assert len(found["inked"]) >= 15 and min(found["inked"]) > 0.02
