"""Users' commands. Each imports what it needs when it runs, so that light ones are quick."""

import gc
import io
import logging
import os
import sys
from enum import StrEnum
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from voxloom.cli import projects
from voxloom.launch.processes import keep_freed_memory, tune_this_process
from voxloom.util import terminal
from voxloom.util.errors import VoxloomError, explain_os_error
from voxloom.util.files import write_text
from voxloom.util.ownership import Checksums, sha256

app = typer.Typer(
    help="One config file takes a speech corpus to a trained, scored model.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(projects.app)
Model = Annotated[
    str, Argument(help="An experiment of config.yaml, a saved model's folder or a hub name.")
]
Segment = Annotated[
    int | None, Option(help="For a streaming model: the 40 ms frames that it takes at a time.")
]
Lexicon = Annotated[Path | None, Option(help="A file with a word and its reading on each line.")]
Language = Annotated[str, Option(help="espeak-ng's code, unless English or Mandarin.")]


class Format(StrEnum):
    """What a model can be exported as."""

    onnx = "onnx"
    transformers = "transformers"
    faster_whisper = "faster-whisper"
    whisper_cpp = "whisper.cpp"


class Form(StrEnum):
    """What a transcript can be written as."""

    text = "text"
    json = "json"
    srt = "srt"
    vtt = "vtt"
    rttm = "rttm"


@app.callback(invoke_without_command=True)
def _options(show: Annotated[bool, Option("--version", help="Print the version.")] = False) -> None:
    if show:
        print(version("voxloom"))
        raise typer.Exit


@app.command()
def init(folder: Annotated[Path, Argument(help="The folder to make it in.")]) -> None:
    """Make a working project: a Snakefile, a config, profiles and the demo's sample."""
    projects.make_project(folder)
    print(f"Made {folder}. Run `snakemake` there for the demo, then edit config.yaml.")


@app.command()
def transcribe(
    model: Model,
    audio: Annotated[list[str], Argument(help="Recordings of any length, or folders of them.")],
    form: Annotated[
        Form,
        Option(
            "--format", case_sensitive=False, help="json has word times, and rttm only the turns."
        ),
    ] = Form.text,
    output: Annotated[Path | None, Option(help="A folder for a file of each recording.")] = None,
    speakers: Annotated[
        str | None, Option(help="Name who speaks: auto, or how many speakers there are.")
    ] = None,
    speaker_model: Annotated[
        str | None, Option(help="A speaker model of transformers, in place of the usual one.")
    ] = None,
    hotwords: Annotated[
        Path | None, Option(help="A file of phrases to favour, each as OKAFOR or OKAFOR :3.0.")
    ] = None,
    lm: Annotated[str | None, Option(help="An ARPA file, or false for no language model.")] = None,
    segment: Segment = None,
    streaming: Annotated[
        bool, Option("--streaming", help="Feed the audio in chunks, as if it were live.")
    ] = False,
    method: Annotated[str | None, Option(help="The search, as in `decode.method`.")] = None,
    beam: Annotated[int | None, Option(help="Hypotheses kept by a beam search.")] = None,
    language: Annotated[
        str | None, Option(help="The language's code, for a model that knows several.")
    ] = None,
    prompt: Annotated[
        str | None, Option(help="Text in the wanted style, for a model that takes a prompt.")
    ] = None,
    engine: Annotated[str | None, Option(help="What runs it, as in `decode.engine`.")] = None,
    device: Annotated[str, Option(help="cpu or cuda.")] = "cpu",
) -> None:
    """Print each recording's path, a tab and its text, or another `--format`."""
    from voxloom.api.recognizer import Recognizer
    from voxloom.cli.transcribe import Request, transcribe_all

    keep_freed_memory()
    decode = {"method": method, "beam": beam, "language": language, "segment": segment}
    decode |= {"prompt": prompt, "engine": engine}
    load = cache(partial(Recognizer, model, device, hotwords=hotwords, lm=lm, **decode))
    speakers = speakers or ("auto" if speaker_model else None)
    request = Request(load, form, streaming, speakers, speaker_model, device)
    raise typer.Exit(int(not transcribe_all(request, audio, output)))


@app.command()
def synthesize(
    model: Model,
    text: Annotated[
        str, Option(help="The text, of any length. It is spoken sentence by sentence.")
    ],
    output: Annotated[Path, Option(help="The audio file to write: .wav, .flac, .ogg or .mp3.")],
    speaker: Annotated[
        str | None, Option(help="The speaker, for a model that has several.")
    ] = None,
    prompt: Annotated[Path | None, Option(help="A few seconds of the voice to imitate.")] = None,
    prompt_text: Annotated[str | None, Option(help="What the prompt says.")] = None,
    speed: Annotated[float | None, Option(help="Speaking rate. Above 1 is faster.")] = None,
    noise: Annotated[float | None, Option(help="How much the voice varies.")] = None,
    duration_noise: Annotated[float | None, Option(help="How much the rhythm varies.")] = None,
    temperature: Annotated[
        float | None, Option(help="Sampling temperature. Below 1 is steadier.")
    ] = None,
    top_k: Annotated[
        int | None, Option(help="Sample from this many of the likeliest codes.")
    ] = None,
    top_p: Annotated[
        float | None, Option(help="Sample from the codes that hold this much probability.")
    ] = None,
    later_codes: Annotated[
        str | None, Option(help="For codebooks after the first: likeliest or mean.")
    ] = None,
    language: Language = "",
    lexicon: Lexicon = None,
    times: Annotated[
        Path | None, Option(help="Also write when each word is said: .json, .srt or .vtt.")
    ] = None,
    phonemes: Annotated[bool, Option("--phonemes", help="The text is phonemes already.")] = False,
    seed: Annotated[int, Option(help="Seed for sampling. Change it for a different take.")] = 0,
    device: Annotated[str, Option(help="cpu or cuda.")] = "cpu",
) -> None:
    """Speak a text. A model refuses the options that its family does not have."""
    for path in output, *filter(None, [times]):
        _refuse_others_file(path)

    from voxloom.api.synthesizer import Synthesizer
    from voxloom.audio.samples import write_audio
    from voxloom.cli.transcribe import formatted

    controls = {"speed": speed, "noise": noise, "duration_noise": duration_noise}
    controls |= {"temperature": temperature, "top_k": top_k, "top_p": top_p}
    if times and (phonemes or (form := times.suffix.lower()[1:]) not in ("json", "srt", "vtt")):
        raise VoxloomError("`--times` takes a .json, .srt or .vtt file, and no `--phonemes`.")
    synthesizer = Synthesizer(model, device, lexicon=lexicon, later_codes=later_codes, **controls)
    if times:
        words = synthesizer.word_times(text, speaker=speaker, language=language, seed=seed)
    sentences = synthesizer.sentences(
        text,
        speaker=speaker,
        prompt=prompt,
        prompt_text=prompt_text,
        language=language,
        phonemes=phonemes,
        seed=seed,
    )
    write_audio(output, sentences, synthesizer.sample_rate)
    _record_speech(output)
    if times:
        write_text(times, formatted(str(output), text, words, form))
        _record_speech(times)


def _refuse_others_file(path: Path) -> None:
    if path.is_dir():
        raise VoxloomError(f"{path} is a folder. Name a file, such as {path / 'speech.wav'}.")
    is_empty = path.is_file() and not path.stat().st_size  # as `mktemp` leaves it
    is_free = is_empty or not os.path.lexists(path)
    if not is_free and not Checksums(path.parent, "speech").is_unedited(path.name):
        raise VoxloomError(
            f"{path} exists, and is not as `voxloom synthesize` wrote it, so it is left as it is. "
            "Name another file, or delete that one."
        )


def _record_speech(path: Path) -> None:
    """So that a later take may replace it."""
    Checksums(path.parent, "speech").update({path.name: [sha256(path)]})


@app.command()
def phonemize(
    text: Annotated[str | None, Argument(help="Without it, each line of standard input.")] = None,
    as_json: Annotated[
        bool, Option("--json", help="Print a list of sentences, each a list of [word, reading].")
    ] = False,
    model: Annotated[str | None, Option(help="Read as this model does, with its lexicon.")] = None,
    language: Language = "",
    lexicon: Lexicon = None,
) -> None:
    """Show how a text will be read aloud."""
    from voxloom.cli.phonemize import show_readings

    raise typer.Exit(int(not show_readings(text, as_json, model, language, lexicon)))


@app.command("import")
def import_checkpoint(
    checkpoint: Annotated[
        Path,
        Argument(help="icefall's .pt, a voice's G_*.pth, or Piper's .onnx, .ckpt or voice name."),
    ],
    output: Annotated[Path, Option(help="The model folder to make.")],
    tokens: Annotated[
        Path | None, Option(help="icefall: its bpe.model or tokens.txt, if not beside it.")
    ] = None,
    config: Annotated[
        Path | None, Option(help="A voice: its JSON config. Piper's is found beside it.")
    ] = None,
    symbols: Annotated[
        Path | None, Option(help="A voice: text/symbols.py or a JSON list, if the config has none.")
    ] = None,
    discriminator: Annotated[
        Path | None, Option(help="A voice: its D_*.pth, to fine-tune.")
    ] = None,
) -> None:
    """Turn another toolkit's checkpoint into a saved model."""
    from voxloom.families.registry import import_model

    files = {"tokens": tokens, "config": config, "symbols": symbols, "discriminator": discriminator}
    print(import_model(checkpoint, output, **files))


@app.command()
def export(
    model: Model,
    output: Annotated[
        Path | None,
        Option(help="The folder to write. By default it is in the model's, named by `--to`."),
    ] = None,
    to: Annotated[Format, Option(case_sensitive=False, help="The format.")] = Format.onnx,
    int8: Annotated[bool, Option("--int8", help="Write weights in int8, too or instead.")] = False,
    segment: Segment = None,
) -> None:
    """Write the model for other programs, and print the files' paths."""
    from voxloom.api.export import export
    from voxloom.project.loading import find_model

    folder = find_model(model)
    is_cached = not Path(model).expanduser().exists() and "/" in model  # nothing is written there
    usual = Path(f"{Path(model).name}-{to}") if is_cached else folder / to
    print(*export(folder, output or usual, to.value, int8, segment, model * is_cached), sep="\n")


@app.command()
def replay(
    folder: Annotated[Path, Argument(help="A folder under an experiment's failed/.")],
) -> None:
    """Run a failed batch on one CPU process, and say whether data or environment is at fault."""
    from voxloom.training import failed_batch

    failed_batch.load(folder)  # any other folder is refused before torch loads
    from voxloom.api.replay import replay

    print(replay(folder))


@app.command()
def job(
    name: str,
    settings: Annotated[Path, Argument(help="A frozen config, from results/settings.")],
    names: Annotated[list[str] | None, Argument(help="What to run the job on.")] = None,
    threads: int = 1,
    log: Path | None = None,
) -> None:
    """Run one job of the workflow, as `snakemake -p` prints it."""
    from voxloom.jobs.runner import run_job

    run_job(name, settings, names or [], threads, log)


def main() -> None:
    tune_this_process()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # whatever the locale
    logger = logging.getLogger("voxloom")
    logger.addHandler(terminal.Handler())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logging.raiseExceptions = False  # a full disk is reported once, not for every line of a log
    try:
        app(prog_name="voxloom")
    except VoxloomError as error:
        sys.exit(str(error))
    except OSError as error:
        sys.exit(explain_os_error(error))
    finally:
        gc.freeze()  # or the exit would search all of torch's objects for garbage
