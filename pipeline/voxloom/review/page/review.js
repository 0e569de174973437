// The queue and the editor. Users' text enters the page only as text nodes and as values.
import { Player, soundOf } from "./player.js";

const [BEHIND, AHEAD, SOUNDS_KEPT] = [3, 12, 4];
const SPEEDS = [1, 0.75, 0.5];
const STATES = { yes: "accepted", no: "dropped", "": "" };
const page = Object.fromEntries([...document.querySelectorAll("[id]")].map((found) => [found.id, found]));
const player = new Player(page.wave, page.words);
const [rows, sounds, undone] = [new Map(), new Map(), []];
let queue = { version: "", numbers: [] };
let [position, row, speed] = [0, null, 0];

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function say(text, hasFailed = false) {
  const place = page.main.hidden && hasFailed ? page.empty : page.message;
  Object.assign(place, { textContent: text, hidden: false }).classList.toggle("failed", hasFailed);
}

async function ask(path, query = {}, body = undefined) {
  const sent = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const reply = await fetch(`${path}?${new URLSearchParams(query)}`, sent).catch(() => null);
  if (!reply || reply.status === 403) throw new Error("`voxloom review` has stopped. Start it again, and open its new address. What you typed is kept.");
  if (reply.ok) return reply.headers.get("Content-Type") === "audio/wav" ? reply.blob() : reply.json();
  const fault = await reply.json().catch(() => ({ error: `The server answered ${reply.status}.` }));
  throw Object.assign(new Error(fault.error), fault);
}

// Actions run one after another, so a quick typist's keys never act on the wrong utterance.
let pending = Promise.resolve();
const inTurn = (action) => (pending = pending.then(action).catch((error) => say(error.message, true)));

const placeOf = ({ corpus, id, end }) => ({ corpus, id, end });
const draftKey = () => JSON.stringify([page.project.textContent, placeOf(row)]);
const shownAs = (each) => [each.change[0] || each.text, each.change[1] || each.speaker];
const typed = () => [page.text, page.speaker].map((field) => field.value.trim().replace(/\s+/g, " "));
const isEdited = () => row && typed().some((value, index) => value !== shownAs(row)[index]);

function soundFor(each) {
  if (!sounds.has(each)) sounds.set(each, ask("audio", placeOf(each)).then(soundOf));
  sounds.get(each).catch(() => sounds.delete(each));
  if (sounds.size > SOUNDS_KEPT) sounds.delete([...sounds.keys()].find((other) => other !== each));
  return sounds.get(each);
}

async function loadProject() {
  const project = await ask("project");
  page.project.textContent = project.name;
  const wanted = new URLSearchParams(location.hash.slice(1));
  for (const name of ["corpus", "split", "experiment"]) {
    const select = page.filters.elements[name];
    select.replaceChildren(select.options[0], ...project[name].map((value) => new Option(value)));
    select.hidden = project[name].length < (name === "experiment" ? 1 : 2);
  }
  for (const field of page.filters.elements) {
    if (wanted.has(field.name)) field.value = wanted.get(field.name);
    if (field.selectedIndex < 0) field.selectedIndex = 0;
  }
  page.speakers.replaceChildren(...project.speakers.map((name) => new Option(name)));
  const lost = Object.entries(project.overwritten).map(([corpus, number]) => `${number} of ${corpus}`);
  page.overwritten.hidden = !lost.length;
  page.overwritten.firstChild.textContent = `The corrections file lacks changes that were made here (${lost.join(", ")}). An older copy may have been saved over it.`;
  await loadQueue();
  if (project.unprepared.length) say(`Not prepared yet: ${project.unprepared.join(", ")}. Run \`snakemake manifests\`, and reload this page.`, true);
}

async function loadQueue() {
  const filters = new URLSearchParams(new FormData(page.filters));
  history.replaceState(null, "", `#${filters}`);
  queue = await ask("queue", filters);
  rows.clear();
  page.main.hidden = !(page.empty.hidden = queue.numbers.length > 0);
  page.empty.textContent = "No utterance is left with these filters. `snakemake` applies your corrections.";
  row = null;
  player.load(null);
  if (queue.numbers.length) await show(0);
}

async function show(wanted) {
  const first = Math.max(0, wanted - BEHIND);
  const near = queue.numbers.slice(first, wanted + AHEAD);
  if (near.some((number) => !rows.has(number))) {
    const numbers = queue.numbers.slice(first, wanted + 4 * AHEAD);
    const query = [["version", queue.version], ["experiment", page.filters.elements.experiment.value], ...numbers.map((n) => ["number", n])];
    (await ask("rows", query)).forEach((found, index) => rows.set(numbers[index], found));
  }
  [position, row] = [wanted, rows.get(queue.numbers[wanted])];
  page.tally.textContent = `${(position + 1).toLocaleString("en")} of ${queue.numbers.length.toLocaleString("en")}`;
  page.list.replaceChildren(...near.map((number, index) => listed(rows.get(number), first + index)));
  describe();
  [page.text.value, page.speaker.value] = JSON.parse(localStorage.getItem(draftKey())) ?? shownAs(row);
  if (!page.filters.contains(document.activeElement)) page.text.focus({ preventScroll: true });
  player.load(null);
  player.text = page.text.value;
  hear(row);
}

async function hear(each) {
  const sound = await soundFor(each).catch((error) => each === row && say(error.message, true));
  if (!sound || each !== row) return;
  player.load(sound, row.lead, row.lead + (row.end - row.start));
  player.text = page.text.value;
  if (page.autoplay.checked) player.playFrom(row.lead);
  const following = rows.get(queue.numbers[position + 1]);
  if (following) soundFor(following);
}

function listed(each, place) {
  const item = element("li", { className: each.change[2], onclick: () => inTurn(() => leaveFor(place)) }, shownAs(each)[0] || each.id);
  if (place === position) item.ariaCurrent = "true";
  return item;
}

function describe() {
  const origin = { source: "its own transcript", model: "a model's label", correction: "corrected" }[row.labelled_by];
  const facts = [`${row.corpus}, ${row.split}`, row.split === "left out" && row.note, `${(row.end - row.start).toFixed(1)} s`, origin];
  facts.push(row.confidence && `confidence ${row.confidence}`, row.mos && `MOS ${row.mos}`);
  page.name.textContent = row.id;
  page.state.textContent = STATES[row.change[2]] || (row.change[0] && "corrected");
  page.reason.textContent = row.reason;
  page.facts.textContent = facts.filter(Boolean).join(" · ");
  page.heard.replaceChildren(...row.heard.map((model) => {
    const isFirst = model === row.heard.find((other) => !other.is_voice === !model.is_voice);
    const [label, key, action] = model.is_voice ? ["Play its audio ", "Alt V", playVoice] : ["Take its text ", "Alt M", takeText];
    const button = element("button", { onclick: () => action(model) }, label, element("kbd", {}, isFirst ? key : ""));
    const title = model.is_voice ? `${model.by} speaks it${model.pairs.length ? ", and its judge hears" : ""} ` : `${model.by} hears `;
    return element("li", {}, element("span", { className: "quiet" }, title), button, element("div", { dir: "auto" }, ...model.pairs.flatMap(diff)));
  }));
}

function diff([said, heard]) {
  if (said === heard) return [said, " "];
  return [said && element("del", {}, said), heard && element("ins", {}, heard), " "];
}

function takeText(model = row.heard.find((each) => !each.is_voice)) {
  if (!model) return;
  page.text.focus();
  page.text.select();
  document.execCommand("insertText", false, model.text); // unlike a new value, Ctrl-Z undoes this
}

async function playVoice(model = row.heard.find((each) => each.is_voice)) {
  if (!model) return;
  const asked = row;
  say(`Waiting for ${model.by}…`);
  try {
    const blob = await ask("voice", { ...placeOf(row), experiment: model.by });
    say("");
    if (asked === row) player.playOther(blob);
  } catch (error) {
    say(error.message, true);
  }
}

async function send(target, change) {
  try {
    ({ change: target.change } = await ask("correct", {}, { ...placeOf(target), change, was: target.change }));
  } catch (error) {
    if (error.change) {
      target.change = error.change;
      error.message += ` It is now ${STATES[error.change[2]] || "open"}, as “${shownAs(target)[0]}”. Do it again to replace that.`;
    }
    throw error;
  }
}

/** A label's text is always stored, since another model may write another. A transcript is stored once it is edited. */
async function save(keep) {
  const [[text, speaker], was] = [typed(), row.change];
  if (!text && keep !== "no") throw new Error("Type what is said, write [noise], or drop the utterance.");
  const storesText = text !== row.text || was[0] || (row.labelled_by === "model" && keep === "yes");
  await send(row, [storesText ? text : "", speaker !== row.speaker || was[1] ? speaker : "", keep]);
  localStorage.removeItem(draftKey());
  undone.push({ target: row, was, number: queue.numbers[position], version: queue.version });
  page.undo.disabled = false;
  if (speaker && ![...page.speakers.options].some((option) => option.value === speaker)) page.speakers.append(new Option(speaker));
  say(`${row.id} is ${STATES[keep] || "saved"}.`);
}

async function decide(keep) {
  await save(keep);
  const isLast = position + 1 === queue.numbers.length;
  await show(isLast ? position : position + 1);
  if (isLast) say("That was the last. `snakemake` applies your corrections.");
}

async function leaveFor(place) {
  if (isEdited()) await save(row.change[2]);
  else say("");
  if (place >= 0 && place < queue.numbers.length) await show(place);
}

async function undo() {
  if (!undone.length) return;
  const { target, was, number, version } = undone.at(-1);
  await send(target, was);
  undone.pop();
  page.undo.disabled = !undone.length;
  const place = version === queue.version ? queue.numbers.indexOf(number) : -1;
  if (place >= 0) {
    rows.set(number, target);
    await show(place);
  }
  say(`${target.id} is as it was.`);
}

const actions = {
  play: () => player.toggle(),
  around: () => player.playFrom(0, Infinity),
  speed: () => (page.rate.textContent = player.speed = SPEEDS[++speed % SPEEDS.length]),
  accept: () => inTurn(() => decide("yes")),
  drop: () => inTurn(() => decide("no")),
  undo: () => inTurn(undo),
  previous: () => inTurn(() => leaveFor(position - 1)),
  next: () => inTurn(() => leaveFor(position + 1)),
};
for (const [name, action] of Object.entries(actions)) page[name].onclick = () => (page.text.focus({ preventScroll: true }), action());
const WITH_ALT = { KeyC: actions.around, KeyS: actions.speed, KeyX: actions.drop, KeyZ: actions.undo, KeyM: takeText, KeyV: playVoice };
Object.assign(WITH_ALT, { ArrowUp: actions.previous, ArrowDown: actions.next });

addEventListener("keydown", (event) => {
  if (!row || event.isComposing || event.ctrlKey || event.metaKey) return;
  const isEditing = [page.text, page.speaker, document.body].includes(event.target);
  const action = event.altKey ? WITH_ALT[event.code] : { Escape: actions.play, Enter: isEditing && actions.accept }[event.key];
  if (!action) return;
  event.preventDefault();
  // A held key must not accept what nobody has heard.
  if (!event.repeat || event.key.startsWith("Arrow")) action();
});
page.text.oninput = page.speaker.oninput = () => {
  player.text = page.text.value;
  if (isEdited()) localStorage.setItem(draftKey(), JSON.stringify([page.text.value, page.speaker.value]));
  else localStorage.removeItem(draftKey());
};
page.filters.onsubmit = (event) => event.preventDefault();
page.filters.onchange = () => inTurn(async () => (isEdited() && (await save(row.change[2])), loadQueue()));
page.restore.onclick = page.forget.onclick = ({ target }) => inTurn(() => ask("settle", {}, { restores: target === page.restore }).then(loadProject));
inTurn(loadProject);
