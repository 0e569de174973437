// The table of utterances. Users' text enters the page only through `append`, so it stays text.
const AT_ONCE = 25;
const ORDERS = {
  errors: (a, b) => b.errors - a.errors,
  wer: (a, b) => b.errors / (b.words || 1) - a.errors / (a.words || 1),
  seconds: (a, b) => b.seconds - a.seconds,
  speaker: (a, b) => a.speaker.localeCompare(b.speaker),
  id: (a, b) => a.id.localeCompare(b.id),
};
const [split, search, order, table, tally, more] = ["split", "search", "order", "rows", "tally", "more"].map(
  (id) => document.getElementById(id),
);
let rows = [];
let shown = AT_ONCE;

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function withClip(audio, number) {
  return Object.assign(audio, { controls: true, preload: "none", src: document.getElementById(`clip/${number}`).textContent });
}

// Chinese is scored by character, but is searched for without spaces.
const squeezed = (text) => text.toLowerCase().replace(/(?<=\P{ASCII}) (?=\P{ASCII})/gu, "");

async function load() {
  const chosen = split.value;
  const bytes = Uint8Array.from(atob(document.getElementById(chosen).textContent), (char) => char.charCodeAt(0));
  const unpacked = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const loaded = await new Response(unpacked).json();
  if (chosen !== split.value) return;
  for (const row of loaded) {
    const side = (index) => row.pairs.map((pair) => (Array.isArray(pair) ? pair[index] : pair)).filter(Boolean).join(" ");
    row.text = squeezed([row.id, row.labels, side(0), side(1)].join("\n"));
  }
  rows = loaded;
  draw(AT_ONCE);
}

function diff(pair) {
  if (!Array.isArray(pair)) return [pair, " "];
  return [...["del", "ins"].flatMap((tag, index) => (pair[index] ? [element(tag, pair[index])] : [])), " "];
}

function draw(count) {
  shown = count;
  const wanted = squeezed(search.value.trim());
  // A speaker's whole name means that speaker: spk1 is not spk10.
  const named = rows.filter((row) => wanted && squeezed(row.speaker) === wanted);
  const found = (named.length ? named : rows.filter((row) => row.text.includes(wanted))).sort(ORDERS[order.value]);
  const sum = (key) => found.reduce((total, row) => total + row[key], 0);
  const wer = ((100 * sum("errors")) / (sum("words") || 1)).toFixed(2);
  tally.textContent = `${found.length.toLocaleString("en")} of ${rows.length.toLocaleString("en")}, with a WER of ${wer}%`;
  table.replaceChildren(
    ...found.slice(0, shown).map((row) => {
      const facts = [row.id, row.speaker, `${row.seconds} s`, `${row.errors} wrong of ${row.words}`];
      const about = element("small", [...facts, row.clip?.note].filter(Boolean).join(" · "));
      const players = row.clip?.number >= 0 ? [withClip(element("audio"), row.clip.number)] : [];
      return element("li", about, element("div", ...row.pairs.flatMap(diff)), ...players);
    }),
  );
  more.hidden = found.length <= shown;
}

// A link to a folded section opens it.
function unfold() {
  const target = document.getElementById(decodeURIComponent(location.hash.slice(1)));
  if (target?.tagName === "DETAILS") target.open = true;
}

addEventListener("hashchange", unfold);
unfold();
if (split) {
  split.onchange = load;
  search.oninput = order.onchange = () => draw(AT_ONCE);
  more.onclick = () => draw(shown * 4);
  // The page keeps its own choices for Back: a browser would refill the fields at no set time, and with no event.
  const fields = [split, search, order];
  for (const kind of ["input", "hashchange"]) addEventListener(kind, () => history.replaceState(fields.map((field) => field.value), ""));
  history.state?.forEach((value, index) => (fields[index].value = value));
  if (!split.value) split.selectedIndex = 0; // the report was written again, without that split
  load();
}
for (const audio of document.querySelectorAll("[data-clip]")) withClip(audio, audio.dataset.clip);
const pauseOthers = ({ target }) => document.querySelectorAll("audio").forEach((audio) => audio === target || audio.pause());
addEventListener("play", pauseOthers, true);
