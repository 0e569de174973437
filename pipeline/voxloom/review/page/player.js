// One utterance's sound: its waveform, its playback, and the word that is being said.
const FRAME = 0.01; // seconds
const WORD = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}]\p{P}*\s*|[^\s\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}]+\s*/gu;

/** A WAV file, decoded to the peak of each frame. */
export async function soundOf(blob) {
  const buffer = await new OfflineAudioContext(1, 1, 16000).decodeAudioData(await blob.arrayBuffer());
  const [samples, hop] = [buffer.getChannelData(0), 16000 * FRAME];
  const peaks = new Float32Array(Math.ceil(samples.length / hop));
  for (let n = 0; n < samples.length; n++) peaks[(n / hop) | 0] = Math.max(peaks[(n / hop) | 0], Math.abs(samples[n]));
  return { blob, peaks, seconds: buffer.duration };
}

/** Each word's start, by sharing the time that has sound among the letters. It needs no model, so it follows an edit. */
function wordStarts(words, peaks, start, end) {
  const frames = peaks.subarray(Math.round(start / FRAME), Math.round(end / FRAME));
  const sorted = frames.toSorted();
  const [quiet, loud] = [0.05, 0.95].map((share) => sorted[Math.floor(share * sorted.length)]);
  const sounding = [...frames.keys()].filter((frame) => frames[frame] > quiet + 0.06 * (loud - quiet));
  const sizes = words.map((word) => 1 + word.replace(/[^\p{L}\p{N}]/gu, "").replace(/\p{N}/gu, "1234").length);
  const total = sizes.reduce((sum, size) => sum + size, 0);
  let before = 0;
  return sizes.map((size) => start + FRAME * (sounding[Math.floor((((before += size) - size) / total) * sounding.length)] ?? 0));
}

export class Player {
  #audio = new Audio();
  #sound = null;
  #span = [0, 0]; // of the utterance in the sound
  #until = 0;
  #starts = [];
  #other = new Audio();

  constructor(canvas, words) {
    Object.assign(this, { canvas, words });
    canvas.onclick = (event) => this.#sound && this.playFrom((event.offsetX / canvas.clientWidth) * this.#sound.seconds);
    words.onclick = (event) => event.target !== words && this.playFrom(this.#starts[[...words.children].indexOf(event.target)]);
    // A hidden tab draws no frames, and must still stop at the utterance's end.
    this.#audio.ontimeupdate = () => this.#stopAtEnd();
    this.#audio.onplay = () => this.#follow();
    new ResizeObserver(() => this.#draw()).observe(canvas);
    matchMedia("(prefers-color-scheme: dark)").onchange = () => this.#draw();
  }

  load(sound, start = 0, end = 0) {
    this.stop();
    URL.revokeObjectURL(this.#audio.src);
    [this.#sound, this.#span] = [sound, [start, end]];
    if (sound) this.#audio.src = URL.createObjectURL(sound.blob);
    this.#audio.currentTime = start;
    this.canvas.toggleAttribute("data-loaded", Boolean(sound));
  }

  set text(text) {
    const words = text.match(WORD) ?? [];
    this.words.replaceChildren(...words.map((word) => Object.assign(document.createElement("span"), { textContent: word })));
    this.#starts = this.#sound ? wordStarts(words, this.#sound.peaks, ...this.#span) : [];
    this.#draw();
  }

  set speed(rate) {
    for (const audio of [this.#audio, this.#other]) audio.playbackRate = audio.defaultPlaybackRate = rate;
  }

  stop() {
    this.#audio.pause();
    this.#other.pause();
  }

  /** After a pause it goes back a little, as a transcriber's pedal does. */
  toggle() {
    const [now, [start, end]] = [this.#audio.currentTime, this.#span];
    if (!this.#audio.paused || !this.#other.paused) this.stop();
    else this.playFrom(now < end - 0.05 ? Math.max(start, now - 0.7) : start);
  }

  playFrom(time, until = time < this.#span[1] ? this.#span[1] : Infinity) {
    if (!this.#sound) return;
    this.#other.pause();
    [this.#audio.currentTime, this.#until] = [time, until];
    this.#audio.play().catch(() => {}); // browsers allow no sound before the first key or click
  }

  playOther(blob) {
    this.stop();
    URL.revokeObjectURL(this.#other.src);
    this.#other.src = URL.createObjectURL(blob);
    this.#other.play().catch(() => {});
  }

  #stopAtEnd() {
    if (this.#audio.currentTime >= this.#until) this.#audio.pause();
  }

  #follow() {
    this.#stopAtEnd();
    this.#draw();
    if (!this.#audio.paused) requestAnimationFrame(() => this.#follow());
  }

  #draw() {
    const { canvas } = this;
    const width = (canvas.width = canvas.clientWidth * devicePixelRatio);
    const height = (canvas.height = canvas.clientHeight * devicePixelRatio);
    if (!this.#sound) return;
    const [pen, { peaks, seconds }, [start, end]] = [canvas.getContext("2d"), this.#sound, this.#span];
    const [colour, now] = [getComputedStyle(canvas).color, this.#audio.currentTime];
    for (let x = 0; x < width; x++) {
      const [first, last] = [x, x + 1].map((edge) => Math.floor((edge / width) * peaks.length));
      const size = 1 + height * peaks.subarray(first, Math.max(last, first + 1)).reduce((a, b) => Math.max(a, b), 0);
      pen.fillStyle = first * FRAME >= start - FRAME && first * FRAME < end ? colour : "#8886";
      pen.fillRect(x, (height - size) / 2, 1, size);
    }
    pen.fillStyle = "#e8833a";
    pen.fillRect((now / seconds) * width, 0, 2 * devicePixelRatio, height);
    const current = now < end && !this.#audio.paused ? this.#starts.findLastIndex((time) => time <= now) : -1;
    [...this.words.children].forEach((word, index) => word.classList.toggle("now", index === current));
  }
}
