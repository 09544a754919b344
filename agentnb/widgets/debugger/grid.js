// Draws the page that the kernel sent. Every cell goes in as textContent.

const MOVES = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };
const TYPING_MS = 200;
const LONG = 24; // Columns with more characters than this share the room that the others leave.

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

const number = (value) => value.toLocaleString("en");

function range({ first, rows, found, total, hiddenColumns }) {
  const noun = `${number(found)} ${found === 1 ? "row" : "rows"}`;
  const shown = rows.length < found ? `${number(first + 1)}–${number(first + rows.length)} of ${noun}` : noun;
  const notes = [found < total && `filtered from ${number(total)}`, hiddenColumns && `${hiddenColumns} more columns`];
  return [shown, ...notes].filter(Boolean).join(", ");
}

// With `own`, a widget around the table keeps the picked row itself, draws when it likes, and ends each row.
function mountGrid(model, el, own = null) {
  el.classList.add("agentnb-grid");
  const page = own?.page ?? (() => model.get("page"));
  const send = (action, more) => model.send({ action, edition: page().edition, ...more });
  const ask = (query) => send("query", { query });

  const controls = add(el, "div", { className: "controls" });
  const filter = add(controls, "input", { type: "search", placeholder: "Filter", ariaLabel: "Filter" });
  const failedLabel = add(controls, "label");
  const failed = add(failedLabel, "input", { type: "checkbox", onchange: () => ask({ failed_only: failed.checked }) });
  failedLabel.append("Failed rows only");
  const count = add(controls, "span", { className: "range" });
  const turners = [
    ["«", "First page", () => 0],
    ["‹", "Previous page", () => page().first - page().size],
    ["›", "Next page", () => page().first + page().size],
    ["»", "Last page", () => page().found],
  ].map(([textContent, ariaLabel, first]) =>
    add(controls, "button", { textContent, ariaLabel, onclick: () => send("turn", { first: first() }) }),
  );
  add(controls, "button", { textContent: "Download CSV", className: "act", onclick: () => send("download") });
  const table = add(add(el, "div", { className: "sheet" }), "table", { tabIndex: 0, role: "grid" });
  const code = add(el, "code", { className: "code", title: "The Python that gives this table", tabIndex: 0 });

  let typing;
  let asked = null; // The filter's text, until the kernel shows it.
  // The cell last asked for, until the kernel shows it, so that keys pressed in quick succession add up.
  let ahead = null;
  function pick(row, column) {
    if (own) return own.pick(row);
    ahead = { cell: [row, column], edition: page().edition };
    send("pick", { row, column });
  }
  filter.oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(() => ask({ text: filter.value }), TYPING_MS);
    asked = filter.value;
    own?.onFilter();
  };

  function drawHead({ columns, query, numbered }) {
    const line = add(add(table, "thead"), "tr");
    add(line, "th", numbered ? { textContent: "row", title: "The position, for row=" } : {});
    if (numbered) add(line, "th", { textContent: "index", title: "The label, for index=" });
    columns.forEach(({ name, type, numeric }, column) => {
      const order = query.sort !== column ? "none" : query.descending ? "descending" : "ascending";
      const next = { sort: order === "descending" ? null : column, descending: order === "ascending" };
      const cell = add(line, "th", { ariaSort: order, className: numeric ? "numeric" : "" });
      add(cell, "button", { textContent: name, title: `${type}. Click to sort`, onclick: () => ask(next) });
    });
    if (own) add(line, "th");
  }

  function drawRow(body, { position, label, cells, pictures, status, glyph, tag }, { columns, picked, numbered }) {
    const line = add(body, "tr", { className: status ?? "", ariaSelected: picked?.[0] === position });
    const head = add(line, "th");
    if (status) add(head, "span", { className: `badge ${status}`, textContent: glyph, title: status });
    head.append(numbered ? position : (label ?? ""));
    if (tag) add(head, "span", { className: "tag", textContent: tag });
    if (numbered) add(line, "th", { textContent: label });
    cells.forEach((text, column) => {
      const cell = add(line, "td", { textContent: text, onclick: () => pick(position, column) });
      if (pictures[column]) cell.prepend(add(cell, "img", { src: pictures[column], alt: "", className: "thumbnail" }));
      cell.classList.toggle("numeric", columns[column].numeric);
      cell.classList.toggle("long", text?.length > LONG);
      cell.classList.toggle("gap", text === null);
      cell.classList.toggle("picked", picked?.[0] === position && picked[1] === column);
    });
    return line;
  }

  function draw() {
    const shown = page();
    if (!shown.rows) return;
    if (ahead?.edition !== shown.edition || String(ahead.cell) === String(shown.picked)) ahead = null;
    if (asked === shown.query.text) asked = null;
    if (asked === null) filter.value = shown.query.text;
    failed.checked = shown.query.failed_only;
    failedLabel.hidden = !shown.canFail;
    count.textContent = range(shown);
    turners.forEach((button, index) => {
      button.hidden = shown.found <= shown.size;
      button.ariaDisabled = index < 2 ? shown.first === 0 : shown.first + shown.size >= shown.found;
    });
    code.textContent = shown.code;

    const focused = [...table.querySelectorAll("button")].indexOf(document.activeElement);
    const long = shown.columns.filter((_, column) => shown.rows.some((row) => row.cells[column]?.length > LONG));
    table.style.setProperty("--share", `${Math.floor(99 / Math.max(long.length, 1))}%`);
    table.replaceChildren();
    drawHead(shown);
    const body = add(table, "tbody");
    shown.rows.forEach((row, at) => {
      const line = drawRow(body, row, shown);
      own?.endRow(line, row, at);
    });
    if (focused >= 0) (table.querySelectorAll("button")[focused] ?? table).focus({ preventScroll: true });
    if (document.activeElement === table) table.querySelector(".picked")?.scrollIntoView({ block: "nearest" });
  }

  table.onkeydown = (event) => {
    const { rows, columns } = page();
    const picked = ahead?.cell ?? page().picked;
    if (!(event.key in MOVES) || !rows.length) return;
    event.preventDefault();
    const [down, right] = MOVES[event.key];
    const at = rows.findIndex((row) => row.position === picked?.[0]);
    const within = (value, length) => Math.max(0, Math.min(value, length - 1));
    const column = at < 0 ? 0 : within(picked[1] + right, columns.length);
    pick(rows[within(at + down, rows.length)].position, column);
  };

  if (!own) {
    model.on("change:page", draw);
    draw();
  }
  return { draw, send, table, filter };
}
