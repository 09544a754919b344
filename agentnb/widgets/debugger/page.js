function initialize({ model }) {
  model.on("msg:custom", ({ download }, [data]) => {
    const link = Object.assign(document.createElement("a"), { download, href: URL.createObjectURL(new Blob([data])) });
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  });

  // A quick node has finished before a double click has, so only the browser can tell that from two clicks.
  const once = (event) => {
    const repeats = event.target.closest?.(".agentnb-debugger :is(.widget-button, .act)");
    if (repeats && event.detail > 0 && event.detail % 2 === 0) event.stopImmediatePropagation();
  };
  // Jupyter takes plain keys as commands on the cell, unless an element around the focus asks it not to.
  const keepKeys = ({ target }) => target.closest?.(".agentnb-debugger")?.setAttribute("data-lm-suppress-shortcuts", "");

  const listening = new AbortController();
  document.addEventListener("click", once, { capture: true, signal: listening.signal });
  document.addEventListener("focusin", keepKeys, { signal: listening.signal });
  return () => listening.abort();
}

function render({ el }) {
  el.hidden = true;
}

export default { initialize, render };
