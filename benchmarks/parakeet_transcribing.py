"""`voxloom transcribe` and sherpa-onnx with Parakeet, on four LibriVox chapters.

Each is a whole process, in fp32. sherpa-onnx runs Voxloom's export, on windows of fixed length.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import soundfile

MODEL, WINDOW_SECONDS = "nvidia/parakeet-tdt-0.6b-v3", 20


def peer(folder: str, *recordings: str) -> None:
    import sherpa_onnx

    graphs = {part: f"{folder}/{part}.onnx" for part in ("encoder", "decoder", "joiner")}
    recognizer = sherpa_onnx.OfflineRecognizer.from_transducer(
        **graphs,
        tokens=f"{folder}/tokens.txt",
        model_type="nemo_transducer",
        feature_dim=128,
        num_threads=len(os.sched_getaffinity(0)),
    )
    for path in recordings:
        texts = []
        for window in soundfile.blocks(path, WINDOW_SECONDS * 16000, dtype="float32"):
            (stream := recognizer.create_stream()).accept_waveform(16000, window)
            recognizer.decode_stream(stream)
            texts.append(stream.result.text)
        print(json.dumps({"path": path, "text": " ".join(texts)}))


def main(folder: str) -> None:
    from corpora import DATA
    from transcribing import print_table
    from voxloom.audio.samples import read_audio, resample

    clips = []
    for chapter in sorted(DATA.glob("librivox/*.mp3")):
        clips.append(Path(folder, f"{chapter.stem}.wav"))
        soundfile.write(clips[-1], resample(*read_audio(chapter), 16000), 16000)
        shutil.copy(chapter.with_suffix(".txt"), folder)
    voxloom = [sys.executable, "-m", "voxloom"]
    export = [*voxloom, "export", MODEL, "--output", folder]
    subprocess.run(export, check=True, stdout=subprocess.DEVNULL)
    sides = {
        "sherpa-onnx": [sys.executable, __file__, folder, *clips],
        "Voxloom": [*voxloom, "transcribe", MODEL, *clips, "--format", "json"],
    }
    seconds, outputs = {}, {}
    for side, command in sides.items():
        began = time.perf_counter()
        outputs[side] = subprocess.check_output(command, text=True)
        seconds[side] = time.perf_counter() - began
    print_table(seconds, outputs)


if __name__ == "__main__":
    if sys.argv[1:]:
        peer(*sys.argv[1:])
    else:
        with TemporaryDirectory() as temporary:
            main(temporary)
