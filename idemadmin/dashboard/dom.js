// Builds and changes elements. Strings only ever become text.

export const $ = (id) => document.getElementById(id);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat().filter(Boolean));
  return element;
}

// An attribute that is a function listens to the event of its name.
export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Leaves equal text alone, so that it stays selected and is not read aloud again.
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

// Shows the element only while it has something to say.
export function say(element, text = "") {
  setText(element, text);
  element.hidden = !text;
}

export function setPill(element, text, tone) {
  setText(element, text);
  element.className = `pill ${tone}`;
}

export function download(name, content) {
  const url = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  html("a", { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}
