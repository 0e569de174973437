"""A model as an input: scored on other data, fine-tuned, or shared between experiments."""

import shutil

import pytest
import yaml

from support.small_project import SmallProject, announced, small
from support.untrained import saved
from support.workspace import ROOT, SAMPLE, jobs
from voxloom.families.spec import ModelSpec
from voxloom.inference import Recognizer
from voxloom.project.loading import project_of
from voxloom.training.checkpoints import load_tensors
from voxloom.util.errors import VoxloomError
from voxloom.util.files import read_json

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("pretrained")]
GREEDY = {"decode": {"method": "greedy"}}
STORED = ROOT / "tests" / "stored" / "1"


@pytest.fixture(scope="module")
def _trained(tmp_path_factory):
    made = SmallProject.create(tmp_path_factory.mktemp("pretrained") / "project")
    made.snakemake("evaluate")
    return made


@pytest.fixture
def trained(_trained, tmp_path):
    return _trained.copied(tmp_path / "project")


@pytest.fixture
def hub(_trained, tmp_path, monkeypatch):
    """The hub's cache, as it is once `someone/digits` has been downloaded."""
    repository = tmp_path / "hub" / "models--someone--digits"
    shutil.copytree(_trained.project.paths.model("asr"), repository / "snapshots" / ("a" * 40))
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("a" * 40)
    for name, value in ("HF_HUB_CACHE", tmp_path / "hub"), ("HF_HUB_OFFLINE", True):
        monkeypatch.setenv(name, str(value))
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)


def test_each_kind_of_reference_is_scored_on_a_corpus_with_no_train_split(trained, hub):
    shutil.copytree(trained.project.paths.model("asr"), trained.folder / "kept")
    trained.config["corpora"]["calls"] = {"format": "table", "splits": {"test": "data/test.csv"}}
    references = {"named": "asr", "folder": "kept", "published": "someone/digits"}
    for name, reference in references.items():
        trained.config["experiments"][name] = {
            "pretrained": reference,
            "corpus": "calls",
            "train": False,
            **GREEDY,
        }
    output = trained.snakemake()
    assert not [rule for rule in jobs(output) if rule.startswith(("train", "tokens", "filter"))]
    assert announced(output)["named"] == "asr is not trained; test will be scored"
    paths, audio = trained.project.paths, "data/" + trained.rows("test")[0][0]
    for name, reference in references.items():
        assert paths.hypotheses(name, "test").read_text() == paths.hypotheses(
            "asr", "test"
        ).read_text().replace("\tdigits", "\tcalls")
        assert not paths.scores(name, "valid").exists()
        assert trained.voxloom("transcribe", reference, audio) == trained.voxloom(
            "transcribe", name, audio
        )
    assert "published: done" in trained.voxloom("status")
    assert 'Did you mean "named"' in trained.voxloom("transcribe", "nammed", audio, ok=False)
    assert "model hub does not give it" in trained.voxloom(
        "transcribe", "someone/else", audio, ok=False
    )


@pytest.mark.parametrize("key", ["pretrained", "init_from"])
def test_fine_tuning_keeps_the_tokens_and_adds_what_the_text_needs(trained, key):
    rows = trained.rows("train")[:4]
    lines = ["audio,text", *(f"{audio},{text}" for audio, text in rows), f"{rows[0][0]},quäk"]
    (trained.folder / "data/more.csv").write_text(
        "\n".join(lines).replace(f"{rows[0][0]},quäk", f"{trained.rows('train')[5][0]},quäk"),
        "utf-8",
    )
    splits = {"train": "data/more.csv", "valid": "data/valid.csv", "test": "data/test.csv"}
    trained.config["corpora"]["more"] = {"format": "table", "splits": splits}
    train = {"steps": 1, "lr": 1e-12, "blends": 1}
    trained.config["experiments"]["tuned"] = (
        {"pretrained": "asr", "corpus": "more", "train": train, **GREEDY}
        if key == "pretrained"
        else small(corpus="more", train=train | {"init_from": "results/experiments/asr/model"})
    )
    output = trained.snakemake("evaluate")
    folders = [trained.project.paths.model(name) for name in ("asr", "tuned")]
    before, after = (ModelSpec.load(folder).tokenizer for folder in folders)
    assert after.symbols[: len(before)] == before.symbols and {"q", "ä"} <= set(
        after.symbols[len(before) :]
    )
    assert f"{len(after) - len(before)} tokens or speakers are new" in output
    assert after.encode(rows[1][1]) == before.encode(rows[1][1])
    old, new = (load_tensors(folder / "model.safetensors")[0] for folder in folders)
    assert all(new[name][: len(old[name])].allclose(old[name], atol=1e-6) for name in old)

    trained.config["experiments"]["tuned"]["tokens"] = {"retrain": True}
    trained.snakemake("prepare")
    project = trained.project
    retrained = (project.paths.tokenizer(project.tokens_name("tuned")) / "tokens.txt").read_text(
        "utf-8"
    )
    assert not retrained.startswith((folders[0] / "tokens.txt").read_text("utf-8"))


def resolved(tmp_path, **experiments):
    corpora = {"digits": {"format": "table", "path": "t.csv"}}
    config = {"output": tmp_path, "corpora": corpora, "experiments": {"asr": small()} | experiments}
    return project_of(config).experiments


def test_fine_tuning_starts_from_a_lower_rate(tmp_path):
    experiments = resolved(
        tmp_path,
        tuned={"pretrained": "asr", "corpus": "digits"},
        started=small(train={"init_from": "asr"}),
        chosen={"pretrained": "asr", "corpus": "digits", "train": {"lr": 0.5}},
        scaled={"pretrained": "asr", "corpus": "digits", "train": {"optimizer": "scaled_adam"}},
    )
    assert [e.train.lr for e in experiments.values()] == pytest.approx(
        [3e-3, 3e-4, 3e-4, 0.5, 3e-3]
    )
    assert (experiments["tuned"].arch, experiments["tuned"].features) == (
        experiments["asr"].arch,
        experiments["asr"].features,
    )


@pytest.mark.parametrize(
    "model", ["conformer_ctc", "transducer", "streaming_transducer", "vits", "valle"]
)
def test_a_stored_model_gives_an_experiment_its_family_and_shapes(tmp_path, model):
    tuned = resolved(tmp_path, e={"pretrained": str(STORED / model), "corpus": "digits"})["e"]
    spec = ModelSpec.load(STORED / model)
    assert (tuned.family.label, tuned.arch, tuned.size) == (model, spec.settings.arch, "tiny")
    assert (tuned.tokens.type, tuned.text.rules) == (spec.tokenizer.type, 1)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"pretrained": "asr", "model": "transducer"}, "a conformer_ctc, and the experiment asks"),
        ({"pretrained": "asr", "size": "base"}, "is base, and asr is tiny"),
        ({"pretrained": "asr", "arch": {"width": 64}}, "`arch.width` is 16, and here it is 64"),
        ({"pretrained": "asr", "features": {"mel_bins": 40}}, "`features.mel_bins` is 16"),
        ({"pretrained": "assr"}, 'Did you mean "asr"?'),
        ({"pretrained": "e"}, "makes a circle: e starts from e"),
        ({"pretrained": "asr", "train": False, "augment": [{"speed": 2}]}, "has no effect"),
        ({"pretrained": "asr", "train": {"init_from": "asr"}}, "both `pretrained` and `init_from`"),
        ({"model": "ctc", "train": "false"}, "needs a `pretrained` model"),
        (
            {"model": "vits", "train": {"init_from": "asr"}},
            "a conformer_ctc, and this experiment is a vits",
        ),
        (
            {"model": "ctc", "size": "base", "train": {"init_from": str(STORED / "conformer_ctc")}},
            "(size tiny)",
        ),
        ({"model": "valle", "codec": str(STORED / "vits")}, "no suitable experiment"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_before_any_job(tmp_path, settings, said):
    with pytest.raises(VoxloomError) as raised:
        resolved(tmp_path, e={"corpus": "digits"} | settings)
    assert said in str(raised.value) and "`experiments.e" in str(raised.value)


def test_a_wrong_family_stops_the_dry_run_and_names_its_line(trained):
    trained.config["experiments"]["e"] = small(model="transducer", train={"init_from": "asr"})
    output = trained.snakemake("-n", ok=False)
    assert "config.yaml, line" in output and "`experiments.e.train.init_from` is asr" in output


def test_experiments_that_differ_only_in_decode_share_one_training(trained):
    twin = small(model="conformer_ctc", decode={"method": "beam"}, train={"steps": 6})
    trained.config["experiments"] = {"beam": twin, "asr": small(train={"steps": 6})}
    output = trained.snakemake()
    assert announced(output) == {
        "asr": "training resumes at step 4",
        "beam": "training is shared with asr",
    }
    assert [rule for rule in jobs(output) if rule.startswith("train")] == ["train_asr"]
    assert (
        trained.losses("beam") == trained.losses("asr") and trained.losses("asr")[-1]["step"] == 6
    )
    assert trained.paths("beam").checkpoint(6).samefile(trained.paths("asr").checkpoint(6))
    assert trained.project.paths.scores("beam", "test").exists()
    assert "Nothing to be done" in trained.snakemake("train_beam", "train_asr", "all")


def test_a_voice_with_its_own_codec_is_scored_and_fine_tuned(trained):
    saved("valle", trained.folder / "voice")
    for split in "train", "valid", "test":
        trained.write_rows(split, [[audio, "one two"] for audio, _ in trained.rows(split)])
    common = {"pretrained": "voice", "corpus": "digits", "decode": {"seconds_per_token": 0.01}}
    trained.config["experiments"] = {
        "tuned": common | {"train": {"steps": 1}},
        "scored": common | {"train": False},
    }
    trained.snakemake("evaluate")
    for name in "tuned", "scored":
        assert read_json(trained.project.paths.scores(name, "test"))["mcd"] > 0
    weights = [
        folder / "codec/model.safetensors"
        for folder in (trained.folder / "voice", trained.project.paths.model("tuned"))
    ]
    assert weights[0].read_bytes() == weights[1].read_bytes()


@pytest.mark.parametrize(
    ("model", "file"),
    [
        ("vits", "speakers.json"),
        ("vits", "front_end.json"),
        ("valle", "codec.json"),
        ("transducer", "model.yaml"),
    ],
)
@pytest.mark.parametrize("is_cut", [False, True])
def test_a_missing_or_cut_file_of_a_model_is_named(tmp_path, model, file, is_cut):
    folder = shutil.copytree(STORED / model, tmp_path / "model")
    content = (folder / file).read_bytes()
    (folder / file).write_bytes(content[: len(content) // 2]) if is_cut else (
        folder / file
    ).unlink()
    with pytest.raises(VoxloomError, match=file):
        ModelSpec.load(folder)


@pytest.mark.slow
def test_the_demos_recogniser_is_scored_elsewhere_and_unharmed_by_fine_tuning(workspace):
    """It is tuned on the English rows alone, so on a part of its vocabulary."""
    shutil.copytree(SAMPLE, workspace.folder / "sample", dirs_exist_ok=True)
    for split in "train", "valid":
        header, *rows = (SAMPLE / f"{split}.csv").read_text("utf-8").splitlines()
        english = [header, *(row for row in rows if row.endswith(",en"))]
        (workspace.folder / "sample" / f"en-{split}.csv").write_text("\n".join(english))
    config = workspace.config = yaml.safe_load((ROOT / "config.yaml").read_text())
    config["experiments"] = {"asr": (asr := config["experiments"]["asr"])}
    workspace.snakemake("evaluate")
    test = {"test": "sample/test.csv"}
    config["corpora"]["tests"] = {"format": "table", "splits": test}
    config["experiments"]["scored"] = {"pretrained": "asr", "corpus": "tests", "train": False}
    assert not any(rule.startswith("train") for rule in jobs(workspace.snakemake("evaluate")))
    splits = {"train": "sample/en-train.csv", "valid": "sample/en-valid.csv", **test}
    config["corpora"]["english"] = {"format": "table", "splits": splits}
    config["experiments"] |= {
        "tuned": {"pretrained": "asr", "corpus": "english", "train": {"steps": 20}},
        "started": {
            "model": asr["model"],
            "corpus": "english",
            "train": {"steps": 20, "init_from": "asr"},
        },
    }
    workspace.snakemake("evaluate")
    wer = {
        name: read_json(workspace.project.paths.scores(name, "test"))["wer"]
        for name in config["experiments"]
    }
    print(wer)
    assert (
        wer["scored"] == wer["asr"] < 0.25
        and max(wer["tuned"], wer["started"]) <= wer["asr"] + 0.02
    )
    assert (
        Recognizer(workspace.project.paths.model("tuned"))
        .transcribe(SAMPLE / "audio/test-000.opus")
        .text
    )
