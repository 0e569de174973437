"""An experiment's tokens: new ones, those of the model that it starts from, or those of its run."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

from voxloom.config.presets import Preset
from voxloom.config.text import Tokens
from voxloom.corpus.formats.lists import filled_lines
from voxloom.families.spec import tokenizer_of
from voxloom.project import runs
from voxloom.project.project import Project
from voxloom.project.schema import Experiment
from voxloom.text.g2p.lexicon import parse_lexicon
from voxloom.text.languages import is_language, language_code
from voxloom.text.tokenizers.base import Tokenizer, extend_tokenizer, train_tokenizer, unknown_share
from voxloom.text.tokenizers.phonemes import (
    PhonemeTokenizer,
    load_tokenizer,
    train_phoneme_tokenizer,
)
from voxloom.util.errors import VoxloomError, some
from voxloom.util.terminal import without_colours

log = logging.getLogger(__name__)
NEW_ALPHABET_SHARE = 0.5
Transcripts = Iterable[tuple[str, str]]  # each text, and its language


def make_tokenizer(
    project: Project, name: str, transcripts: Callable[[], Transcripts]
) -> Tokenizer:
    experiment = project.experiments[name]
    lexicon = read_lexicon(experiment.tokens.lexicon)
    if kept := _run_tokenizer(project, name):
        if isinstance(kept, PhonemeTokenizer):
            return kept.with_lexicon(lexicon)
        lacking = (kept.lacks(*transcript) for transcript in transcripts())
        if unknown := sorted({symbol for symbols in lacking for symbol in symbols}):
            log.warning(
                'Experiment "%s" keeps the tokens of its run, which cannot spell %s. Fine-tune it '
                "with `pretrained` to add those.",
                *(name, some(unknown)),
            )
        return kept
    start = None
    if reference := project.inherits_tokens(name):
        start = tokenizer_of(project.references.folder(reference), experiment.family)
    tokens, text = experiment.tokens, experiment.text
    if tokens.are_sounds:
        tokens = voice_tokens(experiment, start, transcripts())
        return train_phoneme_tokenizer(transcripts(), tokens, start, text, lexicon)
    if not start:
        return train_tokenizer(transcripts, tokens, text=text)
    return adapted(start, experiment, transcripts)


def preset_for(experiment: Experiment, tokenizer: Tokenizer, start: Tokenizer) -> Preset:
    """A new alphabet trains for longer, and so does a voice in a new language."""
    if isinstance(tokenizer, PhonemeTokenizer) and isinstance(start, PhonemeTokenizer):
        ours, theirs = (language_code(t.settings.language or "en") for t in (tokenizer, start))
        return experiment.preset if ours == theirs else experiment.preset.for_new_head()
    return experiment.preset.for_tokens(tokenizer.symbols, start.symbols)


def voice_tokens(experiment: Experiment, start: Tokenizer | None, rows: Transcripts) -> Tokens:
    """Its `tokens`, in the language of its rows unless it names one."""
    tokens = experiment.tokens
    inherited = start.settings.language if isinstance(start, PhonemeTokenizer) else None
    if tokens.type == "symbols" or tokens.language != inherited:
        return tokens
    named = (language or experiment.text.language for _, language in rows)
    return tokens.model_copy(update={"language": voice_language(named, inherited)})


def voice_language(of_rows: Iterable[str | None], usual: str | None) -> str | None:
    """What a voice reads unmarked text as: the commonest language, unless a row is in `usual`.

    A voice that has none reads English, and an English one reads Chinese too.
    """
    counts = Counter(name if name and is_language(name) else usual or "en" for name in of_rows)
    own, commonest = language_code(usual or "en"), max(counts, key=counts.__getitem__, default="en")
    is_read = own in map(language_code, counts) or (own, language_code(commonest)) == ("en", "zh")
    return usual if is_read or not counts else commonest


def adapted(
    start: Tokenizer, experiment: Experiment, transcripts: Callable[[], Transcripts]
) -> Tokenizer:
    """Extend or replace a recogniser's tokens, so that they cover its fine-tuning text."""
    same, policy = start.with_text(experiment.text), experiment.family.new_text
    if policy == "spell":
        return same
    if policy == "replace" and (share := unknown_share(same, transcripts())) > NEW_ALPHABET_SHARE:
        log.info(f"The model's tokens lack {share:.0%} of this text, so it gets a new alphabet.")
        return train_tokenizer(transcripts, experiment.tokens, text=experiment.text)
    return extend_tokenizer(same, transcripts())


def _run_tokenizer(project: Project, name: str) -> Tokenizer | None:
    """A run that continues with new data needs the tokens that its weights were trained with."""
    if not project.keeps_run_tokens(name):
        return None
    wanted, all_runs = runs.data_settings(project, name), list(runs.all_runs(project))
    for stage in project.experiments[name].trainings:
        current = (runs.own_run(project, other, stage) for other in project.same_training(name))
        spare = runs.spare_runs(project, name, stage, all_runs)
        renamed = (run for run in spare if not run.is_set_aside)
        for run in *filter(None, current), *renamed:
            before = run.record.data_settings or wanted
            is_alike = all(before[key] == wanted[key] for key in ("tokens", "text"))
            if is_alike and run.record.settings == project.run_settings(name, stage):
                return load_tokenizer(run.spec)
    return None


def read_lexicon(path: Path | None) -> dict[str, str]:
    if not path:
        return {}
    if not path.is_file():
        raise VoxloomError(f"The lexicon {path} is not a file. Check its path.")
    lines = filled_lines(path, "utf-8-sig", advice="Save it as UTF-8 text.")
    if not (lexicon := parse_lexicon((source, without_colours(line)) for source, line in lines)):
        log.warning("The lexicon %s has no words, so it has no effect.", path)
    return lexicon
