// Every key takes effect here, at once. The kernel is told afterwards, and until it has stored a mark, the mark waits in
// `pending` and in the tab's session storage. Rows and labels go in as textContent; only the kernel's reports are HTML.

const NONE = { value: null, definition: "There is none." };
const SLOW_MS = 2500;
const PICTURES_AHEAD = 3;
const PROMPTS = {
  label: "Type to find another label",
  labels: "Type to add or remove a label",
  integer: "Type the right whole number",
  number: "Type the right number",
  text: "Type the right text, or ↑ to edit this one",
  array: "Type the right list as JSON, or ↑ to edit this one",
  object: "Type the right record as JSON, or ↑ to edit this one",
};

function add(parent, tag, className = "", properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), className ? { className } : {}, properties));
}

const number = (value) => value.toLocaleString("en");
const fieldsOf = (deck, place) => deck.forms[deck.cards[place].form];
const same = (one, two) => JSON.stringify(one) === JSON.stringify(two);
const shown = (value) =>
  value === undefined ? "no answer" : value === null ? "(none)" : Array.isArray(value) ? value.join(", ") || "(empty)" : value;

/** Why typed text cannot be a value of this kind, if it cannot. The kernel checks the rest. */
function fault(kind, text) {
  if (kind === "integer") return /^[-+]?\d+$/.test(text) ? "" : "That is not a whole number.";
  if (kind === "number") return /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i.test(text) ? "" : "That is not a number, such as 1234.5.";
  try {
    if (kind !== "text") JSON.parse(text);
    return "";
  } catch {
    return 'That is not JSON. A list is written ["a", "b"].';
  }
}

function send(model, message) {
  try {
    model.send(message);
  } catch {} // The kernel has gone. What is pending waits for the next one.
}

/** Session storage, which a sandboxed frame refuses. */
function stash(name, marks) {
  try {
    const key = `agentnb-review-${name}`;
    if (!marks) return JSON.parse(sessionStorage.getItem(key)) ?? [];
    marks.length ? sessionStorage.setItem(key, JSON.stringify(marks)) : sessionStorage.removeItem(key);
  } catch {}
  return [];
}

/** The marks of one view: what the kernel has stored, under what is still on its way. */
class Marks {
  #view = Math.random().toString(36).slice(2);
  #sent = 0;
  #elsewhere = []; // Unstored marks of rows that this review does not show.
  pending = [];

  constructor(model) {
    this.model = model;
  }

  get cards() {
    return this.model.get("deck").cards;
  }

  at(place) {
    const waiting = this.pending.findLast(({ card }) => card === this.cards[place].id);
    return waiting ? waiting.mark : (this.model.get("state").marks[place] ?? null);
  }

  set(place, mark) {
    const message = { action: "mark", view: this.#view, number: ++this.#sent, card: this.cards[place].id, mark };
    this.pending.push({ ...message, values: { ...this.cards[place].offered, ...mark?.changes }, since: Date.now() });
    this.#stash();
    send(this.model, message);
  }

  settle() {
    const heard = this.model.get("state").heard[this.#view] ?? 0;
    if (!this.pending.some((each) => each.number <= heard)) return;
    this.pending = this.pending.filter((each) => each.number > heard);
    this.#stash();
  }

  /** Sends what an earlier kernel never stored. The node may answer otherwise by now, so whole answers were kept. */
  recover() {
    const last = new Map(stash(this.model.get("deck").name).map((each) => [each.card, each]));
    const places = new Map(this.cards.map(({ id }, place) => [id, place]));
    this.#elsewhere = [...last.values()].filter(({ card }) => !places.has(card));
    for (const { card, mark, values } of last.values()) {
      const place = places.get(card);
      if (place === undefined || !mark || (mark.skipped && this.at(place))) continue;
      const changes = fieldsOf(this.model.get("deck"), place)
        .map(({ name }) => [name, values[name]])
        .filter(([name, value]) => value !== undefined && !same(value, this.cards[place].offered[name]));
      this.set(place, mark.skipped ? mark : { changes: Object.fromEntries(changes) });
    }
    this.#stash();
  }

  #stash() {
    stash(this.model.get("deck").name, [...this.#elsewhere, ...this.pending]);
  }

  /** The first open card from `place` on, going round, or -1. */
  nextOpen(place) {
    const count = this.cards.length;
    for (let step = 0; step < count; step++) if (!this.at((place + step) % count)) return (place + step) % count;
    return -1;
  }
}

function render({ model, el }) {
  const marks = new Marks(model);
  const deck = () => model.get("deck");
  let place = -1; // The card on show, or -1 at the end.
  let draft = {}; // Its corrections so far.
  let field = 0;
  let cursor = -1; // In the list of options. At -1, Enter confirms.
  let complaint = "";
  let steps = []; // To undo.
  let said = "";
  let timer;
  const pictures = new Map(); // By card. They are too large to come with the deck.

  el.classList.add("agentnb", "agentnb-review", "tex2jax_ignore", "mathjax_ignore");
  el.dataset.lmSuppressShortcuts = "true"; // Or a stray "dd" would delete the cell.
  el.tabIndex = -1;
  // A copy of the notebook has the same token and no live widget, so its snapshot must stay.
  const token = model.get("token");
  const beside = `.jp-OutputArea:has(.${token}-live) .jp-OutputArea-child:has(.${token})`;
  el.classList.add(`${token}-live`);
  add(el, "style", "", { textContent: `${beside}, .${token}:not(.jp-OutputArea *) { display: none }` });
  const head = add(el, "div", "head");
  const [title, subject, tally] = [add(head, "b"), add(head, "span", "faint"), add(head, "span", "tally")];
  const bar = add(el, "div", "bar", { role: "progressbar", ariaLabel: "Rows reviewed" });
  const [answered, skipped] = ["answered", "skipped"].map((name) => add(bar, "span", name));
  const notices = add(el, "div", "notices", { role: "alert" });
  const desk = add(el, "div", "desk");
  const sheet = add(desk, "div", "sheet", { ariaLive: "polite" });
  const form = add(desk, "div", "verdict");
  const answers = add(form, "div", "answers");
  const box = add(form, "textarea", "", { rows: 1, spellcheck: false, autocomplete: "off", role: "combobox" });
  const hint = add(form, "div", "complaint", { role: "alert" });
  const list = add(form, "div", "options", { role: "listbox", tabIndex: -1, id: `${token}-${Math.random()}` });
  box.setAttribute("aria-controls", list.id);
  const end = add(el, "div", "end");
  const foot = add(el, "div", "foot");
  const button = (key, name, act) => {
    const made = add(foot, "button", "", { ariaLabel: name, onclick: () => (act(), draw(), focus()) });
    if (key) add(made, "kbd", "", { textContent: key });
    add(made, "span", "", { textContent: name });
    return made;
  };
  const [confirmer, skipper] = [button("Enter", "Confirm", enter), button("→", "Skip", skip)];
  const undoer = button("←", "Undo", undo);
  const extender = button("", "Review more", () => send(model, { action: "more" }));
  const tabber = add(foot, "span", "faint");
  add(tabber, "kbd", "", { textContent: "Tab" }).after(" next output");
  const status = add(foot, "span", "last faint", { role: "status" });

  const card = () => deck().cards[place];
  const fields = () => fieldsOf(deck(), place);
  const valueOf = (name) => (Object.hasOwn(draft, name) ? draft[name] : card().offered[name]);
  const query = () => box.value.trim();
  const hasChoices = () => fields()[field].options.length > 0;
  const focus = () => (place < 0 ? el : box).focus({ preventScroll: true });

  function options() {
    const { options, optional } = fields()[field];
    const all = optional ? [...options, NONE] : options;
    return !query() ? all : hasChoices() ? search(query(), all) : [];
  }

  // What the person does.

  function goTo(next) {
    [place, draft] = [next, { ...(next >= 0 && marks.at(next)?.changes) }];
    turnTo(0);
    drawSheet();
  }

  function turnTo(next) {
    [field, cursor, complaint, box.value] = [next, -1, "", ""];
  }

  function finish(mark, words) {
    steps.push([place, marks.at(place)]);
    marks.set(place, mark);
    said = words;
    goTo(marks.nextOpen(place));
  }

  function confirm() {
    const missing = fields().findIndex(({ name }) => valueOf(name) === undefined);
    if (missing >= 0) {
      turnTo(missing);
      complaint = "There is no answer to confirm. Give the right one, or skip the row.";
      return;
    }
    const changes = Object.entries(draft).filter(([name, value]) => !same(value, card().offered[name]));
    const values = fields().map(({ name }) => shown(valueOf(name)));
    finish({ changes: Object.fromEntries(changes) }, `Last: ${values.join(", ")}`);
  }

  /** With one output, choosing is answering. With more, or with a list, an empty Enter ends the row. */
  function choose(value) {
    const { name, kind } = fields()[field];
    if (kind === "labels" && value !== null) {
      const held = valueOf(name) ?? [];
      draft[name] = held.includes(value) ? held.filter((each) => each !== value) : [...held, value];
      return turnTo(field);
    }
    draft[name] = value;
    fields().length === 1 ? confirm() : turnTo((field + 1) % fields().length);
  }

  /** Takes what is typed or highlighted. Says whether there was anything. */
  function take() {
    if (options()[cursor]) choose(options()[cursor].value);
    else if (!query()) return false;
    else if (hasChoices()) complaint = `No label matches “${query()}”. Esc clears it.`;
    else if (!(complaint = fault(fields()[field].kind, query()))) choose(query());
    return true;
  }

  function enter() {
    if (!take()) confirm();
  }

  function skip() {
    if (marks.at(place)?.changes) goTo(marks.nextOpen(place));
    else finish({ skipped: true }, "Last: skipped");
  }

  /** With nothing of this sitting to undo, it goes back through the rows, whose answers stay until they are changed. */
  function undo() {
    if (place >= 0 && !same(draft, marks.at(place)?.changes ?? {})) return goTo(place);
    said = "";
    if (!steps.length) return goTo(Math.max((place < 0 ? deck().cards.length : place) - 1, deck().cards.length ? 0 : -1));
    const [last, mark] = steps.pop();
    marks.set(last, mark);
    goTo(last);
  }

  function move(by) {
    const count = options().length;
    const held = options().findIndex(({ value }) => value === valueOf(fields()[field].name));
    const from = cursor >= 0 ? cursor : held >= 0 ? held : by > 0 ? -1 : 0;
    if (count) cursor = (from + by + count) % count;
  }

  function recall() {
    box.value = valueOf(fields()[field].name) ?? "";
    cursor = -1;
  }

  function leave() {
    if (place >= 0 && (box.value || cursor >= 0 || complaint)) return turnTo(field);
    el.closest(".jp-Cell") ? el.closest(".jp-Cell").focus() : document.activeElement.blur();
  }

  /** What a key does, or nothing if it is the browser's. A key that is held down answers only once. */
  function actionOf(event) {
    const { key, shiftKey } = event;
    const once = (act) => (event.repeat ? () => {} : act);
    const isEmpty = place < 0 || !box.value;
    if (key === "Escape") return leave;
    if (event.ctrlKey || event.metaKey) return key === "z" && isEmpty ? once(undo) : null;
    if (event.altKey) return null;
    if (key === "ArrowLeft" && isEmpty) return once(undo);
    if (place < 0 || event.target.tagName === "BUTTON") return null;
    if (key === "Enter") return !shiftKey ? once(enter) : isEmpty || hasChoices() ? () => {} : null;
    if (key === "ArrowRight" && isEmpty) return once(skip);
    if (key === "ArrowUp") return hasChoices() ? () => move(-1) : isEmpty ? recall : null;
    if (key === "ArrowDown") return hasChoices() || isEmpty ? () => move(1) : null;
    if (key === "PageDown" || key === "PageUp") return () => sheet.scrollBy(0, (key === "PageUp" ? -0.8 : 0.8) * sheet.clientHeight);
    if (key !== "Tab") return null;
    if (fields().length > 1 && !shiftKey && (query() || cursor >= 0)) return take;
    const next = field + (shiftKey ? -1 : 1);
    return fields()[next] ? () => turnTo(next) : null;
  }

  el.addEventListener("keydown", (event) => {
    event.stopPropagation();
    const act = event.isComposing ? null : actionOf(event);
    if (!act) return void (place >= 0 && event.target === el && event.key.length === 1 && !event.ctrlKey && !event.metaKey && focus());
    event.preventDefault();
    act();
    draw();
    if (act !== leave) focus();
  });
  box.oninput = () => {
    [cursor, complaint] = [query() && hasChoices() ? 0 : -1, ""];
    draw();
  };

  // What the person sees.

  function drawSheet() {
    sheet.replaceChildren();
    if (place < 0) return;
    const { id, texts, error } = card();
    sheet.dataset.card = id;
    add(sheet, "div", "faint place", { textContent: card().place });
    if (card().pictured) add(sheet, "div", "", { innerHTML: pictures.get(id) || "Fetching the file…" });
    for (const [name, text] of texts) {
      if (texts.length > 1) add(sheet, "div", "faint name", { textContent: name });
      add(sheet, "div", text ? "text" : "text faint", { textContent: text || "(empty)", dir: "auto" });
    }
    for (const next of deck().cards.slice(place, place + PICTURES_AHEAD)) {
      if (!next.pictured || pictures.has(next.id)) continue;
      pictures.set(next.id, "");
      send(model, { action: "show", card: next.id });
    }
    if (error) add(sheet, "div", "notice bad", { textContent: `The node failed: ${error}` });
    sheet.scrollTop = 0;
  }

  function drawAnswers() {
    const { own, sure, before, source } = card();
    answers.replaceChildren();
    fields().forEach(({ name, options }, at) => {
      const value = valueOf(name);
      const isOwn = same(value, own[name]);
      const line = add(answers, "div", "answer", { onclick: () => (turnTo(at), draw(), focus()) });
      line.classList.toggle("current", at === field && fields().length > 1);
      const notes = [
        isOwn ? source || (name in own && "the node's answer") : `the node said ${shown(own[name])}`,
        isOwn && !source && name in sure && `${Math.round(sure[name] * 100)}% sure`,
        before && `before: ${shown(before[name])}`,
      ];
      add(line, "div", "faint", { textContent: [name, ...notes].filter(Boolean).join(" · ") });
      add(line, "div", `value ${isOwn ? "" : "yours"} ${value == null ? "faint" : ""}`, { textContent: shown(value), dir: "auto" });
      const definition = options.find((option) => option.value === value)?.definition;
      if (definition) add(line, "div", "definition", { textContent: definition });
    });
    const current = answers.children[field];
    answers.scrollTop = Math.min(current.offsetTop, current.offsetTop + current.offsetHeight - answers.clientHeight);
    const { name, kind } = fields()[field];
    box.ariaLabel = `The right ${name}`;
    box.placeholder = fields()[field].options[0]?.value === "true" ? "Type y or n" : PROMPTS[kind];
    box.rows = ["text", "array", "object"].includes(kind) ? 4 : 1;
    hint.textContent = complaint || (marks.at(place) ? "" : (model.get("state").refused[card().id] ?? ""));
  }

  function drawOptions() {
    const held = [valueOf(fields()[field].name)].flat();
    list.replaceChildren();
    options().forEach(({ value, definition }, at) => {
      const line = add(list, "div", "option", { role: "option", id: `${list.id}-${at}`, ariaSelected: at === cursor });
      line.classList.toggle("held", held.includes(value));
      line.onclick = (event) => event.detail < 2 && (choose(value), draw(), focus()); // A double click would answer two rows.
      add(line, "span", "", { textContent: shown(value) });
      if (definition) add(line, "span", "faint", { textContent: definition });
    });
    const line = list.children[cursor];
    box.ariaExpanded = list.children.length > 0;
    box.setAttribute("aria-activedescendant", line?.id ?? "");
    const [lowest, highest] = line ? [line.offsetTop + line.offsetHeight - list.clientHeight, line.offsetTop] : [0, 0];
    list.scrollTop = Math.min(Math.max(list.scrollTop, lowest), highest);
  }

  function drawProgress() {
    const counts = { all: 0, answered: 0, skipped: 0 };
    deck().cards.forEach(({ weight }, at) => {
      const mark = marks.at(at);
      counts.all += weight;
      if (mark) counts[mark.skipped ? "skipped" : "answered"] += weight;
    });
    const done = counts.answered + counts.skipped;
    answered.style.width = `${(100 * counts.answered) / (counts.all || 1)}%`;
    skipped.style.width = `${(100 * counts.skipped) / (counts.all || 1)}%`;
    Object.assign(bar, { ariaValueNow: done, ariaValueMax: counts.all });
    tally.textContent = `${number(done)} of ${number(counts.all)}` + (counts.skipped ? `, ${number(counts.skipped)} skipped` : "");
  }

  function drawNotices() {
    const waiting = marks.pending.length;
    const isSlow = waiting && Date.now() - marks.pending[0].since >= SLOW_MS;
    const refused = deck().cards.filter(({ id }, at) => id in model.get("state").refused && at !== place);
    const texts = [
      ["", deck().caveat],
      ["warning", isSlow && `${number(waiting)} not stored yet: the kernel is busy or gone. You can go on. If it was restarted, run this cell again in this tab.`],
      ...refused.slice(0, 3).map(({ id, place }) => ["bad", `Not stored, so ${place || "it"} will come again. ${model.get("state").refused[id]}`]),
    ].filter(([, text]) => text);
    if (texts.map(([, text]) => text).join("") !== notices.textContent) {
      notices.replaceChildren();
      for (const [tone, textContent] of texts) add(notices, "div", `notice ${tone}`, { textContent });
    }
    status.textContent = said + (said && !waiting ? " ✓" : "");
    el.dataset.pending = waiting;
    clearTimeout(timer);
    if (waiting && !isSlow) timer = setTimeout(drawNotices, SLOW_MS);
  }

  function draw() {
    const [isOver, hadFocus] = [place < 0, el.contains(document.activeElement)];
    [title.textContent, subject.textContent] = [`Review of ${deck().title}`, deck().subject];
    desk.hidden = confirmer.hidden = skipper.hidden = isOver;
    end.hidden = !isOver;
    confirmer.ariaLabel = confirmer.lastChild.textContent = query() || cursor >= 0 ? "Choose" : "Confirm";
    tabber.hidden = isOver || fields().length < 2;
    undoer.disabled = !deck().cards.length;
    extender.hidden = !isOver || !deck().more;
    extender.lastChild.textContent = `Review ${number(deck().more)} more`;
    if (isOver) end.innerHTML = (!marks.pending.length && model.get("state").outcome) || "Scoring…";
    else drawAnswers(), drawOptions();
    drawProgress();
    drawNotices();
    if (hadFocus && !document.activeElement?.offsetParent) focus();
  }

  // The kernel's news never moves the page off a card, since a key may be on its way.
  function onState() {
    marks.settle();
    if (place < 0) goTo(marks.nextOpen(0));
    draw();
  }

  function onDeck() {
    steps = [];
    goTo(marks.nextOpen(0));
    draw();
    if (el.contains(document.activeElement)) focus();
  }

  function onPictures(message) {
    pictures.set(message.card, message.pictures);
    if (card()?.id === message.card) drawSheet();
  }

  model.on("msg:custom", onPictures);
  marks.recover();
  onDeck();
  model.on("change:state", onState);
  model.on("change:deck", onDeck);

  // Like `input()`, it asks for the keyboard once, but not from someone who is writing elsewhere.
  const arrival = new ResizeObserver(() => {
    if (!el.offsetParent) return;
    arrival.disconnect();
    const active = document.activeElement;
    const isWriting = active?.isContentEditable ? active.textContent : active?.value;
    if (!model.get("takes_focus")) return;
    if (place >= 0 && !isWriting && !active?.closest(".agentnb-review")) box.focus();
    model.set("takes_focus", false);
    model.save_changes();
  });
  arrival.observe(el);

  return () => {
    clearTimeout(timer);
    arrival.disconnect();
    model.off("msg:custom", onPictures);
    model.off("change:state", onState);
    model.off("change:deck", onDeck);
  };
}

export default { render };
