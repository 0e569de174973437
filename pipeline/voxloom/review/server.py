"""The page's server. It answers only on loopback, and only under its secret path."""

import secrets
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flask
import kaldialign
import waitress.server
from flask import Response, abort, request

from voxloom.config.delimited import MAX_LINE
from voxloom.config.paths import corrections_file
from voxloom.corpus.corrections import NO, YES, ConflictError, Correction, CorrectionsFile
from voxloom.corpus.utterance_table import MODEL
from voxloom.project.project import Project
from voxloom.review import sounds
from voxloom.review.queue import ORDERS, Filters, Item, Queue, correction_of, stamps_of
from voxloom.text.normalize import normalize, words
from voxloom.text.words import split_words
from voxloom.util import hashing
from voxloom.util.errors import VoxloomError, explain_os_error
from voxloom.util.files import Record

ADDRESS, HOSTS = "127.0.0.1", ("127.0.0.1", "localhost")  # a tunnel may have any port
ROWS_AT_ONCE, SPEAKERS_LISTED, MAX_TEXT, MAX_SPEAKER = 100, 2000, MAX_LINE // 4, 200
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; media-src blob:; img-src data:; "
    "frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Review:
    """What the page can ask. `load` reads the config, which may change while the page is open."""

    def __init__(self, load: Callable[[], Project]) -> None:
        self._load, self._lock = load, threading.RLock()
        self._files: dict[Path, CorrectionsFile] = {}
        self._take(load())
        self._queue.select(Filters(), self._corrections())  # which names a damaged file at once

    def _take(self, project: Project) -> None:
        self._project, self._queue, self._voices = project, Queue(project), sounds.Voices(project)

    def _file(self, corpus: str) -> CorrectionsFile:
        path = self._project.config.corpora[corpus].corrections or corrections_file(corpus)
        return self._files.setdefault(path, CorrectionsFile(path))

    def _corrections(self) -> dict[str, dict[str, Correction]]:
        with self._lock:
            return {corpus: self._file(corpus).read() for corpus in self._project.config.corpora}

    def _item(self, given: Any) -> Item:
        item = self._queue.find(str(given.get("corpus")), str(given.get("id")))
        if not item or given.get("end", item.row.end) != item.row.end:
            raise ConflictError("The corpus has changed since this page was loaded. Reload it.")
        return item

    def project(self) -> Record:
        """The choices of the filters, and what the page is to say first."""
        with self._lock:
            project = self._load()
            if stamps_of(project) != self._queue.stamps or project.config != self._project.config:
                self._take(project)
            items, corpora = self._queue.items, project.config.corpora
            speakers = {item.row.speaker for item in items}
            speakers.update(
                r.speaker for rows in self._corrections().values() for r in rows.values()
            )
            return {
                "name": Path.cwd().name,
                "corpus": list(corpora),
                "split": list(dict.fromkeys(item.row.split for item in items)),
                "experiment": sorted({name for item in items for name in item.scored}),
                "speakers": sorted(speakers - {""})[:SPEAKERS_LISTED],
                "unprepared": [c for c in corpora if not project.paths.utterances(c).exists()],
                "overwritten": {c: n for c in corpora if (n := len(self._file(c).overwritten()))},
            }

    def queue(self) -> Record:
        wanted = Filters(
            **{key: request.args[key] for key in Filters._fields if key in request.args}
        )
        if wanted.order not in ORDERS:
            abort(400)
        queue = self._queue
        return {
            "version": hashing.key(queue.stamps),
            "numbers": queue.select(wanted, self._corrections()),
        }

    def rows(self) -> list[Record]:
        queue, numbers = self._queue, request.args.getlist("number", int)[:ROWS_AT_ONCE]
        if request.args["version"] != hashing.key(queue.stamps):
            raise ConflictError("The results have changed since this page was loaded. Reload it.")
        if not all(0 <= number < len(queue.items) for number in numbers):
            abort(404)
        corrections, experiment = self._corrections(), request.args.get("experiment", "")
        return [self._shown(queue.items[n], corrections, experiment) for n in numbers]

    def _shown(self, item: Item, corrections: Record, experiment: str) -> Record:
        row, heard = item.row, list[Record]()
        if row.hypothesis:
            texts = normalize(row.text), normalize(row.hypothesis)
            heard.append({"by": "the audit", "text": row.hypothesis, "pairs": _pairs(*texts)})
        for name in sorted(item.scored, key=lambda name: name != experiment):
            reference, hypothesis, _ = item.scored[name]
            is_voice = self._project.experiments[name].family.role != "recognizes"
            pairs = _pairs(reference, hypothesis) if hypothesis or not is_voice else []
            heard.append({"by": name, "text": hypothesis, "pairs": pairs, "is_voice": is_voice})
        return row._asdict() | {
            "corpus": item.corpus,
            "lead": sounds.lead_of(row),
            "reason": item.need(experiment if experiment in item.scored else "").reason,
            "heard": heard,
            "change": correction_of(row, corrections[item.corpus]).change,
        }

    def audio(self) -> Response:
        item = self._item(request.args)
        wav = sounds.recorded(item.row, self._project.config.corpora[item.corpus])
        return Response(wav, mimetype="audio/wav")

    def voice(self) -> Response:
        item, name = self._item(request.args), request.args["experiment"]
        if name not in item.scored or self._project.experiments[name].family.role == "recognizes":
            abort(404)
        is_mixed = len(self._project.corpora_with(name, item.row.split)) > 1
        utterance = f"{item.corpus}/{item.row.id}" if is_mixed else item.row.id
        return Response(
            self._voices.generated(name, item.row.split, utterance), mimetype="audio/wav"
        )

    def correct(self) -> Record:
        """`change` is the text, the speaker and `keep`, and `was` what the page last saw."""
        given = _body()
        item, (text, speaker, keep) = self._item(given), _change(given.get("change"))
        if text and not words(text):
            raise VoxloomError("The text has no words. For audio with no speech, write [noise].")
        row = item.row
        if keep == YES and row.labelled_by == MODEL and not text:
            raise VoxloomError("Type what is said, or drop the utterance.")
        place = row.audio, row.start, row.end, row.channel
        with self._lock:
            file = self._file(item.corpus)
            if (
                any(file.read().get(row.id, Correction("")).change)
                and not correction_of(row, file.read()).id
            ):
                raise VoxloomError(
                    f"{file.path} has a correction with this id for other times. Run `snakemake`, "
                    "and reload the page."
                )
            try:
                file.change(
                    Correction(row.id, text, speaker, keep, *place), _change(given.get("was"))
                )
            except ConflictError as error:
                now = correction_of(row, file.read()).change
                abort(flask.make_response({"error": str(error), "change": now}, 409))
        return {"change": (text, speaker, keep)}

    def settle(self) -> Record:
        with self._lock:
            for corpus in self._project.config.corpora:
                if self._file(corpus).overwritten():
                    self._file(corpus).settle(restores=_body().get("restores") is True)
        return {}


def _body() -> Record:
    return given if isinstance(given := request.get_json(), dict) else abort(400)


def _change(given: object) -> tuple[str, str, str]:
    if not isinstance(given, list) or [type(cell) for cell in given] != [str] * 3:
        abort(400)
    cells = (cell.encode(errors="replace").decode().replace("\0", " ") for cell in given)
    text, speaker, keep = (" ".join(cell.split()) for cell in cells)
    if len(text) > MAX_TEXT or len(speaker) > MAX_SPEAKER:
        raise VoxloomError(f"A text may have {MAX_TEXT:,} characters, and a speaker {MAX_SPEAKER}.")
    return (text, speaker, keep) if keep in ("", YES, NO) else abort(400)


def _pairs(reference: str, hypothesis: str) -> list[tuple[str, str]]:
    return list(kaldialign.align(split_words(reference), split_words(hypothesis), ""))


def make_app(review: Review, token: str) -> flask.Flask:
    """The token is in the path, and not in a cookie, which every other local port would get too."""
    app = flask.Flask(__name__, static_folder="page", static_url_path=f"/{token}/page")
    app.config.update(TRUSTED_HOSTS=list(HOSTS), MAX_CONTENT_LENGTH=10 * MAX_LINE)

    @app.before_request
    def admit() -> tuple[str, int] | None:
        given = request.path.split("/")[1].encode(errors="replace")
        is_foreign = request.headers.get("Origin") not in (None, f"http://{request.host}")
        if request.headers.get("Sec-Fetch-Mode") != "navigate":
            is_foreign |= request.headers.get("Sec-Fetch-Site") not in (None, "same-origin")
        if is_foreign or not secrets.compare_digest(given, token.encode()):
            return "Open the whole address that `voxloom review` printed.", 403
        return None

    @app.after_request
    def guard(response: Response) -> Response:
        response.headers.update(HEADERS)
        return response

    @app.errorhandler(VoxloomError)
    @app.errorhandler(OSError)
    def refuse(error: Exception) -> tuple[Record, int]:
        message = explain_os_error(error) if isinstance(error, OSError) else str(error)
        return {"error": message}, 409 if isinstance(error, ConflictError) else 422

    app.add_url_rule(f"/{token}/", "index", lambda: app.send_static_file("index.html"))
    for name in "project", "queue", "rows", "audio", "voice", "correct", "settle":
        methods = ["POST" if name in ("correct", "settle") else "GET"]
        app.add_url_rule(f"/{token}/{name}", name, getattr(review, name), methods=methods)
    return app


def serve(load: Callable[[], Project], port: int) -> None:
    """Until it is interrupted. Port 0 takes a free one."""
    token = secrets.token_urlsafe(24)
    app = make_app(Review(load), token)
    try:
        server = waitress.server.create_server(
            app, host=ADDRESS, port=port, threads=8, max_request_body_size=10 * MAX_LINE
        )
    except OSError as error:
        raise VoxloomError(
            f"Port {port} cannot be used ({error.strerror}). Choose another, as in `--port 0`."
        ) from None
    address = f"http://{ADDRESS}:{server.effective_port}/{token}/"  # type: ignore[union-attr]
    print(
        f"Open {address}\nAnyone on this machine who has that address can use it. Ctrl-C stops.",
        flush=True,
    )
    server.run()
