"""Measure the sound of every utterance in one shard of train."""

from collections import deque
from collections.abc import Iterator

from voxloom.config.paths import shard_of
from voxloom.corpus.quality import meter, write_qualities
from voxloom.data.cuts import Cut, read_cuts
from voxloom.jobs.runner import Context
from voxloom.util.remote import map_audio
from voxloom.util.terminal import tracked


def run(context: Context, corpus: str, shard: str) -> None:
    project, paths = context.project, context.project.paths
    shards = project.config.corpora[corpus].shards_of("train")

    def cuts() -> Iterator[Cut]:
        every = read_cuts(project.cuts(corpus, "train"))
        return (cut for cut in every if shard_of(cut.audio.id, shards) == shard)

    with meter(paths.quality_cache(corpus, shard)) as measure:
        measured = map_audio(measure, cuts(), context.threads, lambda cut: cut.audio.source)
        deque(tracked(measured, f"measuring {corpus}", lambda: sum(1 for _ in cuts())), maxlen=0)
    write_qualities(paths.quality(corpus, shard), measure.used)
