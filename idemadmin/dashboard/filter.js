// Narrows the queue by typed text, and by a pasted list.

import { $, html, setText } from "./dom.js";
import { count, labelsOf, number, requestOf } from "./format.js";

const text = $("filter"), list = $("list-values"), field = $("list-field"), invert = $("list-invert");
const missingShown = 20;

// Takes a column of a spreadsheet, a line of CSV or a JSON array.
function listed() {
  const values = list.value.trim().replace(/^\[(.*)\]$/s, "$1").split(/[\n\t,;]/);
  return new Set(values.map((value) => value.trim().replace(/^(["'])(.*)\1$/, "$2")).filter(Boolean));
}

function valuesOf(record, labelName) {
  const labels = labelsOf(record).filter(([name]) => !labelName || name === labelName).map(([, value]) => value);
  return labelName ? labels : [...labels, record.key];
}

// A list is matched exactly: order 1 must not bring order 10 with it.
function byList(records) {
  const wanted = listed(), missing = new Set(wanted), labelName = field.value, inverted = invert.checked;
  if ($("list").hidden || !wanted.size) {
    setText($("list-report"), "");
    return records;
  }
  const matching = records.filter((record) => {
    const hits = valuesOf(record, labelName).filter((value) => wanted.has(value));
    for (const hit of hits) missing.delete(hit);
    return hits.length > 0 !== inverted;
  });
  const names = [...missing].slice(0, missingShown).join(", ") + (missing.size > missingShown ? ", …" : "");
  setText($("list-report"), `Found ${number(wanted.size - missing.size)} of ${count(wanted.size, "value")}.` + (missing.size ? ` Not in the queue: ${names}` : ""));
  return matching;
}

export function applyFilter(records) {
  const part = text.value.trim().toLowerCase();
  const has = (record) => [...valuesOf(record), requestOf(record)].some((value) => value.toLowerCase().includes(part));
  return part ? byList(records).filter(has) : byList(records);
}

// Choices are only added, so that the one that is made stays.
export function offerLabels(records) {
  const names = new Set(records.flatMap((record) => Object.keys(record.labels ?? {})));
  for (const option of field.options) names.delete(option.value);
  field.append(...[...names].sort().map((name) => html("option", { value: name }, name)));
}

function showList(open) {
  $("list").hidden = !open;
  $("list-toggle").setAttribute("aria-expanded", open);
  if (open) list.focus();
}

export function onFilterChange(changed) {
  for (const control of [text, list, field, invert]) control.addEventListener("input", changed);
  $("list-toggle").addEventListener("click", () => {
    showList($("list").hidden);
    changed();
  });
  text.addEventListener("paste", (event) => {
    const pasted = event.clipboardData.getData("text");
    if (!pasted.trim().includes("\n")) return;
    event.preventDefault();
    [text.value, list.value] = ["", pasted];
    showList(true);
    changed();
  });
}
