// Shows the SVG that the kernel drew and applies its marks. Text from a run only ever goes in as textContent.

const SVG = "http://www.w3.org/2000/svg";
const LEGIBLE = 0.58; // A picture that fits only below this scale is scrolled instead.
const KEYS = { b: "breakpoint", o: "open", s: "Step", r: "Run", p: "Pause", x: "Stop" };
const HINT = "Arrows select · B breakpoint · O open a subgraph · S step · R run · P pause · X stop · + − 0 zoom";
const MOVES = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1, Home: -Infinity, End: Infinity };

function add(parent, tag, attributes = {}, text = "") {
  const element = parent instanceof SVGElement ? document.createElementNS(SVG, tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

/** Zooming sets the picture's size, so that panning is the browser's own scrolling. */
class Viewport {
  scale = 1;
  chosen = false;

  constructor(element) {
    this.element = element;
    this.observer = new ResizeObserver(() => requestAnimationFrame(() => this.settle()));
    this.observer.observe(element.parentElement);
    element.addEventListener("wheel", (event) => this.onWheel(event), { passive: false });
    element.addEventListener("pointermove", (event) => {
      if (event.buttons === 1 && event.pointerType === "mouse") element.scrollBy(-event.movementX, -event.movementY);
    });
  }

  show(markup) {
    this.element.innerHTML = markup;
    this.svg = this.element.firstElementChild;
    this.natural = this.svg.viewBox.baseVal;
    this.settle();
  }

  get fitting() {
    const tallest = parseFloat(getComputedStyle(this.element).maxHeight) || Infinity;
    return Math.min(1, (this.element.offsetWidth - 1) / this.natural.width, (tallest - 1) / this.natural.height);
  }

  settle() {
    if (!this.element.offsetWidth) return;
    this.resize(this.chosen ? this.scale : this.fitting < LEGIBLE ? 0.8 : this.fitting);
  }

  resize(scale) {
    this.scale = scale;
    this.svg.style.width = `${this.natural.width * scale}px`;
    this.svg.style.height = `${this.natural.height * scale}px`;
    this.element.parentElement.classList.toggle("cropped", scale > this.fitting + 0.01);
  }

  fit() {
    this.chosen = this.fitting < LEGIBLE;
    this.resize(this.fitting);
  }

  zoom(factor, x = this.element.clientWidth / 2, y = this.element.clientHeight / 2) {
    const { scrollLeft, scrollTop } = this.element;
    const change = Math.min(Math.max(this.scale * factor, this.fitting / 2), 3) / this.scale;
    this.chosen = true;
    this.resize(this.scale * change);
    this.element.scrollTo((scrollLeft + x) * change - x, (scrollTop + y) * change - y);
  }

  onWheel(event) {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const { left, top } = this.element.getBoundingClientRect();
    this.zoom(Math.exp(-event.deltaY / 400), event.clientX - left, event.clientY - top);
  }

  /** Unlike scrollIntoView, this leaves the notebook where it is. */
  reveal(node) {
    const part = node.querySelector(node.classList.contains("cluster") ? ".name" : ".box");
    const [inner, outer] = [part, this.element].map((each) => each.getBoundingClientRect());
    const beyond = (start, end) =>
      inner[start] < outer[start] || inner[end] > outer[end]
        ? (inner[start] + inner[end] - outer[start] - outer[end]) / 2
        : 0;
    this.element.scrollBy(beyond("left", "right"), beyond("top", "bottom"));
  }
}

function setNote(part, note) {
  const element = part.querySelector(".note");
  part.dataset.blank ??= element.textContent;
  element.textContent = note ? (element.dataset.before ?? "") + note : part.dataset.blank;
  const box = part.querySelector(".box");
  if (!box || element.tagName !== "text") return;
  element.removeAttribute("textLength");
  const room = box.width.baseVal.value - element.x.baseVal[0].value - 5;
  if (note.length * 5 > room * 0.8 && element.getComputedTextLength() > room) {
    element.setAttribute("textLength", room);
    element.setAttribute("lengthAdjust", "spacingAndGlyphs");
  }
}

function setMark(node, [state, note, progress, reason], glyphs) {
  const title = node.querySelector("title");
  node.dataset.about ??= title.textContent;
  node.classList.remove(...Object.keys(glyphs));
  node.classList.add(state);
  node.dataset.status = state;
  node.setAttribute("aria-label", [node.dataset.node, state, note !== state && note].filter(Boolean).join(", "));
  node.querySelector(".glyph").textContent = glyphs[state];
  node.querySelector(".bar")?.setAttribute("width", `${progress * 100}%`);
  title.textContent = [node.dataset.about, reason].filter(Boolean).join("\n");
  setNote(node, note);
}

function addHandles(node, id) {
  node.id = id;
  const width = node.querySelector(".box").width.baseVal.value;
  node.setAttribute("role", "option");
  const stop = add(node, "circle", { class: "stop", r: 6, cx: 1, cy: 1, "data-action": "breakpoint" });
  add(stop, "title", {}, "Breakpoint (B)");
  const flag = add(node, "g", { class: "flag", transform: `translate(${width - 44} -7)` });
  add(flag, "rect", { width: 36, height: 14, rx: 7 });
  add(flag, "text", { x: 18, y: 10.5 }, "next");
  if (!node.classList.contains("subgraph")) return;
  const opener = add(node, "g", { class: "opener", transform: `translate(${width - 20} 9)`, "data-action": "open" });
  add(opener, "title", {}, "Open or close the subgraph (O)");
  add(opener, "rect", { width: 13, height: 13, rx: 3 });
  add(opener, "text", { x: 6.5, y: 10.5 }, node.classList.contains("cluster") ? "−" : "+");
}

function render({ model, el }) {
  const interactive = model.get("interactive");
  const token = model.get("token");
  el.classList.add("agentnb", "agentnb-canvas");
  el.classList.toggle("interactive", interactive);
  // A copy of the notebook has the same token and no live picture, so its snapshot must stay.
  el.classList.add(`${token}-live`);
  const beside = `.jp-OutputArea:has(.${token}-live) .jp-OutputArea-child:has(.${token})`;
  add(el, "style", {}, `${beside}, .${token}:not(.jp-OutputArea *) { display: none }`);
  const stage = add(el, "div", {
    class: "stage",
    tabindex: 0,
    role: interactive ? "listbox" : "group",
    "aria-label": "Graph",
    "data-lm-suppress-shortcuts": true,
  });
  const footer = add(el, "div", { class: "footer" });
  add(footer, "div", { class: "key" }).innerHTML = model.get("legend");
  const caption = add(footer, "span", { class: "caption" });
  const viewport = new Viewport(stage);
  const zooms = { "-": () => viewport.zoom(0.8), "+": () => viewport.zoom(1.25), 0: () => viewport.fit() };
  const tools = add(footer, "span", { class: "zoom" });
  add(tools, "span", { class: "more" }, "Scroll for the rest");
  for (const [key, text, name] of [["-", "−", "Zoom out"], ["+", "+", "Zoom in"], ["0", "Fit", "Fit"]]) {
    add(tools, "button", { "aria-label": name, title: `${name} (${key})` }, text).onclick = zooms[key];
  }
  if (interactive) add(el, "div", { class: "hint" }, HINT);

  let nodes, painted;
  // Ahead of the kernel's, so that keys pressed in quick succession add up.
  let selected = model.get("selected");
  let sent = 0;

  function draw() {
    viewport.show(model.get("svg"));
    nodes = new Map([...stage.querySelectorAll("g.node")].map((node) => [node.dataset.node, node]));
    painted = new Map();
    if (interactive) [...nodes.values()].forEach((node, number) => addHandles(node, `${token}-${number}`));
    paint();
    point();
  }

  function paint() {
    const marks = new Map(Object.entries(model.get("marks")));
    for (const [path, node] of nodes) {
      const mark = marks.get(path);
      if (!mark || painted.get(path) === String(mark)) continue;
      painted.set(path, String(mark));
      setMark(node, mark, model.get("glyphs"));
    }
    for (const edge of stage.querySelectorAll("[data-loop]:has(.note)")) {
      setNote(edge, marks.get(edge.dataset.loop)?.[1]);
    }
    caption.textContent = model.get("caption");
  }

  function point() {
    if (!interactive) return;
    for (const [path, node] of nodes) {
      node.setAttribute("aria-selected", path === selected);
      node.classList.toggle("next", path === model.get("upcoming"));
      node.classList.toggle("breakpoint", model.get("breakpoints").includes(path));
    }
    stage.setAttribute("aria-activedescendant", nodes.get(selected)?.id ?? "");
  }

  function act(action, node) {
    if (!interactive || !node) return;
    if (action === "select") select(node.dataset.node);
    sent = Math.max(sent, model.get("heard")) + 1;
    model.send({ action, node: node.dataset.node, number: sent });
  }

  function select(path) {
    selected = path;
    point();
    if (nodes.has(path)) viewport.reveal(nodes.get(path));
  }

  /** Until the kernel has heard the last action, its selection is an old one. */
  function follow() {
    if (model.get("heard") >= sent && model.get("selected") !== selected) select(model.get("selected"));
  }

  stage.addEventListener("click", ({ target }) =>
    act(target.closest("[data-action]")?.dataset.action ?? "select", target.closest("g.node")),
  );
  stage.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const key = event.key === "=" ? "+" : event.key;
    const all = [...nodes.values()];
    const at = Math.max(0, all.indexOf(nodes.get(selected)));
    const action = KEYS[key.toLowerCase()];
    if (key in zooms) zooms[key]();
    else if (interactive && action) event.repeat || act(action, all[at]);
    else if (interactive && key in MOVES) act("select", all[Math.max(0, Math.min(at + MOVES[key], all.length - 1))]);
    else return;
    event.preventDefault();
    event.stopPropagation();
  });

  model.on("change:svg", draw);
  for (const name of ["marks", "caption"]) model.on(`change:${name}`, paint);
  for (const name of ["upcoming", "breakpoints"]) model.on(`change:${name}`, point);
  for (const name of ["selected", "heard"]) model.on(`change:${name}`, follow);
  draw();
  return () => viewport.observer.disconnect();
}

export default { render };
