function render({ model, el }) {
  el.classList.add("transcript");
  const add = (tag, properties) => el.appendChild(Object.assign(document.createElement(tag), properties));
  add("span", { className: "who", textContent: "As Python" });
  const lines = add("pre", { tabIndex: 0, role: "log", ariaLabel: "What the buttons did, as Python" });
  const copy = add("button", { textContent: "Copy", title: "Copy all the lines", className: "act" });
  copy.onclick = () => {
    // The clipboard's own interface is missing where Jupyter is served without TLS.
    getSelection().selectAllChildren(lines);
    document.execCommand("copy");
  };

  function draw() {
    lines.textContent = model.get("lines").join("\n");
    el.hidden = !lines.textContent;
    lines.scrollTop = lines.scrollHeight;
  }
  model.on("change:lines", draw);
  draw();
}

export default { render };
