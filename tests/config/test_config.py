import re

import pytest

from support.workspace import FAMILIES
from voxloom.config.data import Filter
from voxloom.config.load import validate
from voxloom.project.loading import load_project
from voxloom.project.project import Project
from voxloom.project.schema import Config
from voxloom.util import hashing
from voxloom.util.errors import VoxloomError

HEAD = """corpora:
  c: {format: table, path: all.csv}
experiments:
  e:
    model: transducer
    corpus: c
"""


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "config.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_project([tmp_path / "config.yaml"]).config

    return read


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian: {}", 'line 7: `experiments.e.trian` is not a setting. Did you mean "train"?'),
        ("arch: {widht: 8}", '`experiments.e.arch.widht` is not a setting. Did you mean "width"?'),
        ("augment: [{sped: 2}]", 'augment.0.sped` is not a setting. Did you mean "speed"?'),
        ("augment: {speed: 2}", "should be a list"),
        ("augment: [{speed: 1}]", "changes nothing"),
        ("augment: [{volume: [2, 1]}]", "runs backwards. Write [1, 2]"),
        ("size: tini", 'is "tini". Did you mean "tiny"?'),
        ("augment: [{speed: 0,9}]", "Write decimals with a point"),
        ("train:\n      lr: 0,001", 'is "0,001". Write decimals with a point'),
        ("size:\xa0base\n    seed: 1", "line 7: this is not YAML: it holds a no-break"),
        ("size：base\n    seed: 1", "line 7: this is not YAML: its colon is full-width"),
        ("decode: {method: rescore}", "The choices are: beam, greedy"),
        ("train: {steps: 0}", "greater than 0"),
        ("train: {steps: yes}", "valid integer"),
        ("train: {lr: .nan}", "`experiments.e.train.lr`"),
        ("train: {batch_seconds: big}", "valid number, or auto"),
        ("train: {steps: 1, epochs: 1}", "both `steps` and `epochs`"),
        ("train: steps:5", "a space after each colon"),
        ("arch: {width: 100, heads: 4}", "a multiple of 8"),
        ("filter: {min_duration: 5, max_duration: 2}", "min_duration 5 above max_duration 2"),
        ("corpus: d", "line 7: `experiments.e.corpus` is set twice"),
        ("stages: {ar: {}}", "`experiments.e.stages.ar` is not a setting"),
        ("train: [", "this is not YAML"),
    ],
)
def test_a_mistake_is_named_with_its_place_and_cure(read, line, message):
    with pytest.raises(VoxloomError, match=r"config\.yaml") as raised:
        read(f"{HEAD}    {line}\n")
    assert message in str(raised.value) and "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD.replace("transducer", "transduser"), 'Did you mean "transducer"?'),
        (HEAD.replace("corpus: c", "corpus: cc"), 'Did you mean "c"?'),
        (HEAD.replace("  e:", "  ../e:"), "Use only letters"),
        (HEAD.replace("    model: transducer\n", ""), "`experiments.e.model` is missing"),
        (
            HEAD.replace("path: all.csv", "splits: {test: t.csv}"),
            "`experiments.e.corpus` has no split named train",
        ),
        (f"```yaml\n{HEAD}```", "line 1: this is not YAML: it is a Markdown fence"),
        ("", "holds no `key: value` lines"),
        ("seed: 中".encode("gbk"), "not UTF-8"),
        ("a: " + "[" * 5000, "nests deeper"),
        ("a: &a [*a]", "nests deeper"),
        (
            "a0: &a0 1\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)),
            "over 100,000",
        ),
        ("#" * 1_000_001, "over 1,000,000 bytes"),
        ("a: !!python/object/apply:print [1]", "not YAML"),
    ],
    ids=range(13),
)
def test_a_bad_file_is_refused(read, text, message):
    with pytest.raises(VoxloomError) as raised:
        read(text)
    assert message in str(raised.value)


def test_yaml_as_people_type_it(read):
    text = (
        HEAD.replace("  e:", "  007:")
        + "    train: {lr: 1e-3, watchdog: off, steps: 10_000, compile: yes}\n    arch:\n"
    )
    train = read("\ufeff" + text.replace("\n", "\r\n")).experiments["007"].train
    assert (train.lr, train.watchdog, train.steps, train.compile) == (0.001, "off", 10_000, True)


def test_a_choice_may_be_typed_in_any_case_but_a_name_may_not(read):
    lines = (
        "    size: base\n    train: {optimizer: scaled_adam, precision: bf16, batch_seconds: auto}"
    )
    typed = re.sub(r"(?<=: )(?!c\b|all)\w+", lambda found: found[0].upper(), HEAD + lines)
    assert "TRANSDUCER" in typed and read(typed.replace("BASE", "ｂａｓｅ")) == read(HEAD + lines)
    assert read("output: Auto\n" + HEAD).output.name == "Auto"


def test_another_optimiser_brings_its_own_rate(read):
    assert read(HEAD + "    train: {optimizer: scaled_adam}").experiments["e"].train.lr == 0.03
    assert read(HEAD + "    train: {optimizer: scaled_adam, lr: 1}").experiments["e"].train.lr == 1


@pytest.mark.parametrize("model", FAMILIES)
@pytest.mark.parametrize("size", ["tiny", "base"])
def test_a_frozen_config_means_the_same(read, model, size):
    extra = f"    size: {size}\n    augment: [{{reverb: simulated, noise: n, volume: 2}}]"
    extra += "\n    train: {epochs: 2}"
    config = read(HEAD.replace("transducer", model) + extra)
    assert validate(Config, config.model_dump(mode="json"), "frozen") == config


def test_a_new_setting_at_its_default_leaves_a_key_alone():
    class Later(Filter):
        newer: int = 3

    assert hashing.key(Later(max_duration=9)) == hashing.key(Filter(max_duration=9))
    assert hashing.key(Later(max_duration=9, newer=4)) != hashing.key(Filter(max_duration=9))


def test_a_family_in_stages_gets_a_job_for_each(read):
    head = HEAD.replace("transducer", "valle")
    project = Project(
        read(head + "    train: {steps: 5, lr: 0.5}\n    stages: {nar: {epochs: 40}}")
    )
    first, second = (project.experiments["e"].train_of(stage) for stage in ("ar", "nar"))
    assert (first.steps, second.steps, second.epochs, second.lr) == (5, None, 40, 0.5)
    assert list(project.experiments["e"].trainings) == ["ar", "nar"]


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ("model: vits, tokens: {type: bpe}", "a vits takes phoneme, espeak or symbols"),
        ("model: transducer, tokens: {type: phoneme}", "takes bpe, unigram or char"),
        ("model: vits, size: base, features: {hop: 512}", "multiply to `features.hop`, 512"),
        ("model: vits, arch: {segment: 8000}", "`arch.segment` to fit `features.hop`"),
        ("model: vits, codec: owner/name", "which a vits does not use"),
        ("model: valle, codec: mycodek", 'Did you mean "my_codec"?'),
        ("model: vits, decode: {recognizer: my_codec}", "no suitable experiment"),
    ],
)
def test_a_model_that_makes_audio_is_checked_before_any_job(read, settings, said):
    with pytest.raises(VoxloomError, match=re.escape(said)):
        read(
            "corpora: {c: {format: table, path: t.csv}}\nexperiments:\n"
            f"  my_codec: {{model: codec, corpus: c}}\n  e: {{corpus: c, {settings}}}"
        )
