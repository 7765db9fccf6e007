// A table of records, a page at a time. Rows that stay are never rebuilt, so they keep focus and selected text.

import { openDetail } from "./detail.js";
import { html, setText } from "./dom.js";
import { age, count, date, keyOf, labelsOf, nameOf, number, requestOf, stepsOf, tones } from "./format.js";

const pageSize = 50;

export const oldestFirst = (a, b) => Date.parse(a.started_at) - Date.parse(b.started_at) || (a.id < b.id ? -1 : 1);

export class RecordTable {
  #records = [];
  #page = 0;
  #rows = new Map();
  #body = html("tbody");
  #range = html("span", { class: "muted" });
  #previous = html("button", { click: () => this.#turn(-1) }, "Previous");
  #next = html("button", { click: () => this.#turn(1) }, "Next");
  #pager = html("div", { class: "pager" }, this.#range, this.#previous, this.#next);
  #all = html("input", { type: "checkbox", "aria-label": "Select all that match, on every page" });
  #lastClicked;
  #container;
  #selection;

  // selection is optional, and has the methods has(record) and set(records, on).
  // With a selection each row starts with a checkbox. Without one it starts with the record's state.
  constructor(container, selection) {
    this.#container = container;
    this.#selection = selection;
    this.#all.addEventListener("change", () => selection.set(this.#records, this.#all.checked));
    const heading = (style, content) => html("th", { scope: "col", class: style }, content);
    const head = html("tr", {},
      selection ? heading("pick", html("label", {}, this.#all, html("span", {}, "Select all"))) : heading("state", "State"),
      heading("labels", "Labels"), heading("request", "Request"), heading("key", "Key"), heading("age", "Age"));
    container.append(html("table", {}, html("thead", {}, head), this.#body), this.#pager);
    container.hidden = true;
  }

  rewind() {
    this.#page = 0;
  }

  show(records) {
    this.#records = records;
    this.#page = Math.max(0, Math.min(this.#page, Math.ceil(records.length / pageSize) - 1));
    const first = this.#page * pageSize, page = records.slice(first, first + pageSize);
    this.#placeRows(page);
    this.#container.hidden = !records.length;
    this.#pager.hidden = records.length <= pageSize;
    this.#previous.disabled = !first;
    this.#next.disabled = first + pageSize >= records.length;
    setText(this.#range, `${number(first + 1)}–${number(first + page.length)} of ${number(records.length)}`);
    const selected = this.#selection ? records.filter(this.#selection.has).length : 0;
    this.#all.checked = selected > 0 && selected === records.length;
    this.#all.indeterminate = selected > 0 && selected < records.length;
  }

  #turn(by) {
    this.#page += by;
    this.show(this.#records);
    this.#container.scrollIntoView();
  }

  #placeRows(page) {
    const old = this.#rows;
    this.#rows = new Map(page.map((record) => {
      const identity = record.id + record.version + record.state + stepsOf(record).length;
      return [identity, old.get(identity) ?? this.#newRow(record)];
    }));
    for (const [identity, row] of old) if (!this.#rows.has(identity)) row.element.remove();
    [...this.#rows.values()].forEach((row, i) => {
      if (this.#body.children[i] !== row.element) this.#body.insertBefore(row.element, this.#body.children[i] ?? null);
      row.refresh();
    });
  }

  #newRow(record) {
    const cell = (style, ...content) => html("td", { class: style }, ...content);
    const box = this.#selection && html("input", { type: "checkbox", "aria-label": `Select ${nameOf(record)}`, click: (event) => this.#pick(record, event) });
    const labels = labelsOf(record).map(([name, value]) => html("span", { class: "label" }, html("span", { class: "muted" }, name), " ", html("bdi", {}, value)));
    const time = html("time", { datetime: record.started_at, title: date(record.started_at) });
    const steps = stepsOf(record).map((step) => step.name);
    const stepsHint = steps.length && html("span", { class: "pill busy", title: steps.join(", ") }, `${count(steps.length, "step")} finished`);
    const element = html("tr", {},
      box ? cell("pick", html("label", {}, box)) : cell("state", html("span", { class: `pill ${tones[record.state]}` }, record.state)),
      cell("labels", labels.length ? labels : html("span", { class: "muted" }, record.unreadable ? "Cannot be read" : "None")),
      cell("request", requestOf(record), " ", stepsHint),
      cell("key", html("button", { class: "link", title: "Show this record", click: () => openDetail(record.id) }, keyOf(record))),
      cell("age", time));
    const refresh = () => {
      setText(time, age(record.started_at));
      if (box) box.checked = this.#selection.has(record);
    };
    return { element, refresh };
  }

  // Selects or unselects a row. With Shift it does the same to all rows back to the one that was clicked before.
  #pick(record, event) {
    const indexOf = (id) => this.#records.findIndex((other) => other.id === id);
    const here = indexOf(record.id), before = event.shiftKey ? indexOf(this.#lastClicked) : -1, from = before < 0 ? here : before;
    this.#lastClicked = record.id;
    this.#selection.set(this.#records.slice(Math.min(from, here), Math.max(from, here) + 1), event.target.checked);
  }
}
