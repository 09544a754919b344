// The boxes are the page's own, not widgets: what is typed reaches the kernel as a message, and is never saved as state.

const boxes = (root) => root.querySelectorAll("input:not([type=hidden])");
const keyOf = (box) => `${box.form.dataset.key} ${box.name}`;

/** Replace a part's HTML, and keep what was typed in it and the focus. */
function repaint(part, html) {
  const before = new Map([...boxes(part)].map((box) => [keyOf(box), box]));
  const focused = part.contains(document.activeElement) && document.activeElement;
  const focus = focused?.form && [focused.form.dataset.key, focused.name, focused.tagName === "BUTTON" && focused.value];
  part.innerHTML = html;
  for (const box of boxes(part)) {
    const old = before.get(keyOf(box));
    if (old && old.value !== old.defaultValue) box.value = old.value;
    if (old) box.checked = old.checked;
  }
  if (!focus) return;
  const [key, name, value] = focus;
  const form = [...part.querySelectorAll("form")].find((each) => each.dataset.key === key);
  [...(form?.elements ?? [])].find((each) => each.name === name && (!value || each.value === value))?.focus();
}

function render({ model, el }) {
  const panel = Object.assign(document.createElement("div"), { className: "agentnb agentnb-setup mathjax_ignore" });
  // Jupyter takes plain keys as commands on the cell, unless an element around the focus asks it not to.
  panel.setAttribute("data-lm-suppress-shortcuts", "");
  el.append(panel);

  const shown = [];
  function paint() {
    model.get("parts").forEach((html, at) => {
      if (html !== shown[at]) repaint(panel.children[at] ?? panel.appendChild(document.createElement("div")), html);
      shown[at] = html;
    });
    for (const form of panel.querySelectorAll("form")) form.ariaBusy = model.get("busy").includes(form.dataset.key);
  }

  function empty({ empty: key, box }) {
    const form = [...panel.querySelectorAll("form")].find((each) => each.dataset.key === key);
    if (form && box) form.elements[box].value = "";
    else form?.reset();
    if (form?.contains(document.activeElement)) (box ? form.elements[box] : boxes(form)[0]).focus();
  }

  panel.addEventListener("submit", (event) => {
    event.preventDefault();
    const form = event.target;
    if (form.ariaBusy === "true") return;
    const typed = Object.fromEntries(new FormData(form, event.submitter));
    model.send({ action: form.dataset.action, form: form.dataset.key, typed });
    if (form.dataset.action !== "install") form.querySelectorAll("[type=password]").forEach((box) => (box.value = ""));
  });
  // In JupyterLab, Enter does not send a form by itself.
  panel.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.isComposing || event.target.tagName !== "INPUT") return;
    event.preventDefault();
    if (!event.repeat) event.target.form.requestSubmit();
  });
  panel.addEventListener("change", ({ target }) => {
    const { action } = target.dataset;
    if (action) model.send({ action, form: `${action} ${target.value}`, typed: { [target.name]: target.value } });
  });
  panel.addEventListener("click", (event) => {
    const button = event.target.closest("button");
    // By the second click of a double one, another row's button may have moved under the pointer.
    if (button && event.detail > 1) event.preventDefault();
    else if (button?.dataset.copy) navigator.clipboard?.writeText(button.dataset.copy);
  });

  const listeners = { "change:parts": paint, "change:busy": paint, "msg:custom": empty };
  for (const [name, listener] of Object.entries(listeners)) model.on(name, listener);
  paint();
  return () => Object.entries(listeners).forEach(([name, listener]) => model.off(name, listener));
}

export default { render };
