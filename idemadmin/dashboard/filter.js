// Narrows the queue by typed text, and by a pasted list.

import { $ } from "./dom.js";
import { labelsOf, requestOf } from "./format.js";
import { applyList, onListChange, pasteList } from "./list.js";

const text = $("filter");

// Returns the records that pass the filter, and sentences that tell the operator what these records have in common.
export function applyFilter(records, settled) {
  const byList = applyList(records, settled), part = text.value.trim();
  const textsOf = (record) => [...labelsOf(record).map(([, value]) => value), record.key, requestOf(record)];
  const hasPart = (record) => textsOf(record).some((value) => value.toLowerCase().includes(part.toLowerCase()));
  return {
    records: part ? byList.records.filter(hasPart) : byList.records,
    meaning: [byList.meaning, part && `Each has “${part}” somewhere in a label, its key or its request.`].filter(Boolean).join(" "),
  };
}

export function onFilterChange(changed) {
  onListChange(changed);
  text.addEventListener("input", changed);
  // Several lines are a list, and not one text to look for.
  text.addEventListener("paste", (event) => {
    const pasted = event.clipboardData.getData("text");
    if (!pasted.trim().includes("\n")) return;
    event.preventDefault();
    text.value = "";
    pasteList(pasted);
  });
}
