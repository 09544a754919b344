
// The approvals desk, around the table of grid.js. What a person types or decides shows at once, and stays until the
// kernel has caught up, so no repaint can take it away.

const STATUSES = { waiting: ["waiting", "?"], approved: ["completed", "✓"], rejected: ["failed", "✕"] };
const VERDICT_KEYS = { a: "approved", r: "rejected", u: "waiting" };

function render({ model, el }) {
  el.classList.add("agentnb-desk");
  const typed = new Map(); // By key: { text, reason }.
  const decided = new Map(); // By key: { verdict, number }.
  let current = null; // The card in hand, as the kernel sent it.
  let last = 0; // The number of the last verdict.
  let onward = 0; // That of the one after which the kernel is looking for the next row that waits.
  let landing = 0; // Which row of another page is taken in hand.

  const sent = () => model.get("page");
  const asSeen = (card) => ({ ...card, ...typed.get(card.key), ...decided.get(card.key) });
  const cards = () => (sent().cards ?? []).map(asSeen);
  const place = () => cards().findIndex((card) => card.key === current?.key);

  function page() {
    const shown = sent();
    if (!shown.rows) return shown;
    const seen = cards();
    const rows = shown.rows.map((row, at) => {
      const { verdict, text, original, final } = seen[at];
      const own = { verdict, text: text.replace(/\s+/g, " ") };
      const [status, glyph] = STATUSES[verdict];
      const cells = row.cells.map((cell, column) => own[shown.columns[column].name] ?? cell);
      return { ...row, cells, status, glyph, tag: text === original ? "" : "edited", final };
    });
    return { ...shown, rows, picked: place() < 0 ? null : [rows[place()].position, -1] };
  }

  const summary = add(el, "div", { className: "summary", role: "status" });
  const list = add(el, "div");
  const grid = mountGrid(model, list, {
    page,
    pick: (position) => take(sent().cards[sent().rows.findIndex((row) => row.position === position)]),
    endRow(line, row, at) {
      const cell = add(line, "td", { className: "actions" });
      for (const [textContent, verdict] of row.final ? [] : [["Approve", "approved"], ["Reject", "rejected"]]) {
        const ariaPressed = cards()[at].verdict === verdict;
        const card = sent().cards[at];
        add(cell, "button", { textContent, ariaPressed, className: `act ${verdict}`, onclick: () => decide(card, verdict) });
      }
    },
    onFilter: () => drawMany(),
  });

  const many = add(list, "div", { className: "many" });
  const manyButtons = ["page", "all"].flatMap((scope) =>
    ["approved", "rejected"].map((verdict) => {
      const button = add(many, "button", { className: "act", onclick: () => decideMany(scope, verdict) });
      return { scope, verdict, button };
    }),
  );
  const manyReason = add(many, "input", { placeholder: "Reason for these, optional", ariaLabel: "Reason for these" });

  const card = add(el, "div", { className: "card" });
  const heading = add(card, "div", { className: "facts" });
  const fields = add(card, "dl", { tabIndex: 0, ariaLabel: "The row" });
  const form = add(card, "div", { className: "answer" });
  const question = add(form, "div", { className: "question" });
  const text = add(form, "textarea", { ariaLabel: "Text", oninput: type });
  const warning = add(form, "div", { className: "notice warning", role: "status" });
  const buttons = add(form, "div", { className: "verdicts" });
  const [approve, reject, takeBack] = [["Approve", "approved"], ["Reject", "rejected"], ["Take back", "waiting"]].map(
    ([textContent, verdict]) =>
      add(buttons, "button", { textContent, className: `act ${verdict}`, onclick: () => decideInHand(verdict) }),
  );
  const reason = add(buttons, "input", { placeholder: "Reason, optional", ariaLabel: "Reason", oninput: type });
  const keys = "A approve · R reject · U take back · ↑ ↓ move · E edit · Ctrl+Enter approve";
  add(form, "div", { className: "who", textContent: keys });

  function take(next) {
    if (next) current = next;
    draw();
  }

  function type() {
    const { key, verdict } = asSeen(current);
    typed.set(key, { text: text.value, reason: reason.value });
    // A verdict was for the text as it was.
    if (verdict !== "waiting") return decide(current, "waiting");
    grid.send("type", { keys: [key], ...typed.get(key) });
    draw();
  }

  const nextNumber = () => (last = Math.max(last + 1, Date.now()));

  function decide(which, verdict, more = {}) {
    const { key, text, reason, final } = asSeen(which);
    if (final) return;
    typed.set(key, { text, reason });
    decided.set(key, { verdict, number: nextNumber() });
    grid.send(verdict, { keys: [key], text, reason, number: last, ...more });
    draw();
  }

  function decideInHand(verdict) {
    if (!current || current.final || onward) return;
    if (verdict === "waiting") return decide(current, verdict);
    const next = cards().findIndex((each, at) => at > place() && each.verdict === "waiting");
    decide(current, verdict, { onward: next < 0 });
    onward = next < 0 ? last : 0;
    take(sent().cards[next]);
    (list.hidden ? card : grid.table).focus({ preventScroll: true });
  }

  function decideMany(scope, verdict) {
    const keys = cards().flatMap((each) => (each.verdict === "waiting" ? [each.key] : []));
    const number = nextNumber();
    for (const key of keys) decided.set(key, { verdict, number });
    grid.send(verdict, { number, reason: manyReason.value, ...(scope === "page" ? { keys } : { query: sent().query }) });
    draw();
  }

  function move(step) {
    const { first, size, found } = sent();
    const at = place() + step;
    if (at >= 0 && at < sent().cards.length) return take(sent().cards[at]);
    if (step > 0 ? first + size >= found : first === 0) return;
    landing = step > 0 ? 0 : -1;
    grid.send("turn", { first: first + step * size });
  }

  card.tabIndex = -1;
  el.addEventListener(
    "keydown",
    (event) => {
      const { key, target, ctrlKey, metaKey, altKey, repeat } = event;
      let act;
      if (target === text || target === reason) {
        if (key === "Escape") act = () => (list.hidden ? card : grid.table).focus();
        if (key === "Enter" && (ctrlKey || metaKey)) act = () => repeat || decideInHand("approved");
      } else if (!target.matches("input") && !(ctrlKey || metaKey || altKey) && current) {
        const letter = key.toLowerCase();
        // A key that is held down would answer rows that nobody has read.
        if (letter in VERDICT_KEYS) act = () => repeat || decideInHand(VERDICT_KEYS[letter]);
        if (letter === "e") act = () => onward || text.focus();
        if (key === "ArrowDown" || key === "ArrowUp") act = () => move(key === "ArrowDown" ? 1 : -1);
      }
      if (!act) return;
      event.preventDefault();
      event.stopPropagation();
      act();
    },
    { capture: true },
  );

  function catchUp() {
    const { cards: fresh, rows, heard, cursor } = sent();
    if (!fresh) return;
    for (const [key, { verdict, number }] of decided) {
      if (number > heard) continue;
      decided.delete(key);
      if (key === current?.key) current = { ...current, ...typed.get(key), verdict }; // In case the filter now hides it.
    }
    for (const { key, verdict } of fresh) if (verdict !== "waiting" && !decided.has(key)) typed.delete(key);

    const same = fresh.find((each) => each.key === current?.key);
    const isTyping = [text, reason].includes(document.activeElement);
    const arrived = onward && heard >= onward;
    const next = arrived && !isTyping && cursor?.[0] === onward && fresh[rows.findIndex((row) => row.position === cursor[1])];
    const waiting = landing ? null : fresh.find((each) => asSeen(each).verdict === "waiting");
    if (arrived) onward = 0;
    current = next || same || (isTyping ? current : (waiting ?? fresh.at(landing))) || null;
    if (!same) landing = 0;
    draw();
  }

  // How many more rows have this verdict than the kernel has said.
  const ahead = (verdict) =>
    cards().filter((each) => each.verdict === verdict).length - sent().cards.filter((each) => each.verdict === verdict).length;

  function drawMany() {
    const { found, size, query, waiting } = sent();
    const counts = { page: cards().filter((each) => each.verdict === "waiting").length, all: waiting + ahead("waiting") };
    for (const { scope, verdict, button } of manyButtons) {
      const verb = verdict === "approved" ? "Approve" : "Reject";
      button.textContent = `${verb} ${scope === "page" ? "these" : "all"} ${number(counts[scope])}`;
      button.title = `Those that wait ${scope === "page" ? "on this page" : "on every page that the filter leaves"}`;
      button.hidden = scope === "page" && found <= size;
      button.disabled = !counts[scope] || grid.filter.value !== query.text;
    }
  }

  function drawCard() {
    card.hidden = !current;
    if (!current) return;
    const shown = asSeen(current);
    const [status, glyph] = STATUSES[shown.verdict];
    heading.replaceChildren();
    add(heading, "span", { className: `badge ${status}`, textContent: glyph, ariaHidden: true });
    heading.append(`${shown.name} · ${shown.verdict}${shown.final ? ", and the run has gone on" : ""}`);
    if (card.dataset.key !== shown.key) {
      card.dataset.key = shown.key;
      fields.replaceChildren();
      fields.hidden = !shown.fields.length;
      for (const [name, value] of shown.fields) {
        add(fields, "dt", { textContent: name });
        add(fields, "dd", { textContent: value });
      }
      for (const src of shown.pictures) add(add(fields, "dd"), "img", { src, alt: "The row's file" });
      text.rows = Math.min(14, 3 + shown.text.split("\n").length + Math.floor(shown.text.length / 80));
    }
    question.textContent = shown.question;
    if (text.value !== shown.text) text.value = shown.text;
    if (reason.value !== shown.reason) reason.value = shown.reason;
    const unread = "This approval has no text option, so an edit reaches only the nodes that read its text output.";
    warning.textContent = shown.problem || (shown.bare && shown.text !== shown.original ? unread : "");
    warning.hidden = !warning.textContent;
    text.readOnly = reason.readOnly = approve.disabled = reject.disabled = shown.final;
    takeBack.disabled = shown.final || shown.verdict === "waiting";
  }

  function draw() {
    const { counts, total } = sent();
    if (!counts) return;
    const tally = Object.entries(counts).map(([verdict, count]) => `${number(count + ahead(verdict))} ${verdict}`);
    summary.textContent = `${tally.join(" · ")}. A verdict can be changed until the run goes on.`;
    list.hidden = total < 2;
    grid.draw();
    drawMany();
    drawCard();
  }

  model.on("change:page", catchUp);
  catchUp();
}

export default { render };
