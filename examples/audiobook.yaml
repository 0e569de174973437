# Whole chapters with the book's text beside each, as chapter-01.mp3 and chapter-01.txt.
# docs/recordings.md walks through this.
corpora:
  book:
    format: recordings
    path: data/librivox
    segment: {model: facebook/wav2vec2-base-960h, language: en}
experiments:
  asr: {pretrained: openai/whisper-tiny, corpus: book}
