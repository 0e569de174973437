"""Download what a corpus's folder still lacks."""

import logging

from voxloom.corpus.download import download
from voxloom.data.cuts import FORMAT
from voxloom.jobs.runner import Context
from voxloom.util.files import write_json, write_text
from voxloom.util.locks import locked

log = logging.getLogger(__name__)


def run(context: Context, corpus: str) -> None:
    settings = context.project.config.corpora[corpus]
    assert settings.path
    # Jobs of other projects may want the same folder.
    with locked(settings.path.absolute().with_name(f".{settings.path.name}.lock")):
        for archive in settings.downloads:
            marker = settings.path / f".downloaded-{archive.name}"
            if not marker.exists() and not (settings.path / archive.name).is_dir():
                log.info('Corpus "%s": downloading %s', corpus, archive.url)
                download(archive, settings.path)
                write_text(marker, f"{archive.url}\n")
    urls = [archive.url for archive in settings.downloads]
    write_json(context.project.paths.downloaded(corpus), {"format": FORMAT, "urls": urls})
