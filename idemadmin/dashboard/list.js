// The panel "Match a list": asks what a pasted list holds, and sorts the queue into listed, absent and doubtful records.

import { doubtAbout, everyColumn, readColumn, readTable } from "./compare.js";
import { $, html, say, setText } from "./dom.js";
import { count, date, labelsOf, number } from "./format.js";
import { outline } from "./paste.js";

const text = $("list-values"), field = $("list-field"), column = $("list-column"), from = $("list-from"), until = $("list-until");
const labelPrefix = "label:", examplesShown = 20, maxColumns = 100, maxCharacters = 5_000_000;

let pastedAt = 0;
let columnIsChosen = false; // by the operator, whose choice no suggestion replaces

const fieldName = () => field.selectedOptions[0].dataset.name;
const valueOf = (record) => (field.value === "key" ? record.key : new Map(labelsOf(record)).get(fieldName()));
const examples = (values, most) => values.slice(0, most).join(", ") + (values.length > most ? ", …" : "");

// Choices are only added, so that the operator's choice stays when its last record is settled.
export function offerLabels(records) {
  const names = new Set(records.flatMap((record) => Object.keys(record.labels ?? {})));
  for (const option of field.options) if (option.value.startsWith(labelPrefix)) names.delete(option.dataset.name);
  field.append(...[...names].sort().map((name) => html("option", { value: labelPrefix + name, "data-name": name }, `The label ${name}`)));
}

function offerColumns({ columns, suggested }) {
  $("list-column-choice").hidden = !columns.length;
  if (columnIsChosen) return;
  const choices = [
    ["", "Choose…"],
    ...columns.slice(0, maxColumns).map(({ name, cells }, i) => [i, `${name || `Column ${i + 1}`}: ${examples(cells, 2)}`]),
    [everyColumn, "Every column"],
  ];
  // Replacing equal options at each refresh would close the menu under the operator's hand.
  if (column.textContent !== choices.map(([, name]) => name).join("")) {
    column.replaceChildren(...choices.map(([value, name]) => html("option", { value }, name)));
  }
  column.value = columns.length ? suggested ?? "" : everyColumn;
}

// Returns the list, or the problem that the operator must solve first.
function readList(records) {
  if (text.value.length > maxCharacters) return { problem: `The list has more than ${number(maxCharacters)} characters. Paste only the column with the ids.` };
  if (!field.value) return { problem: "Choose what the list holds. An order and a customer can have the same number." };
  const values = records.map(valueOf).filter(Boolean), table = readTable(text.value, values, fieldName());
  offerColumns(table);
  if (!column.value) return { problem: `The list has several columns. Choose the one that holds ${fieldName()}.` };

  const heading = outline(table.header[table.columns.length ? Number(column.value) : 0] ?? "");
  const other = [...field.options].find((option) => option.value && outline(option.dataset.name) === heading);
  if (heading && other && heading !== outline(fieldName())) {
    return { problem: `The list's header says ${other.dataset.name}, but you chose ${fieldName()}. Change your choice, or remove the header.` };
  }
  const list = readColumn(table, column.value, values);
  if (list.damaged) return { problem: `“${list.damaged}” has been rounded or cut short. Copy the whole ids, as text.` };
  if (list.unmatched.length === list.entries.length) {
    const sample = values.length ? `The list has ${examples(list.entries, 3) || "no value"}, and the records have ${examples(values, 3)}. ` : "";
    return { problem: `Nothing in the list is the ${fieldName()} of an unknown record, so it may be the wrong list. ${sample}If it is right, close it and select the records yourself.` };
  }
  return { list };
}

// Returns the times between which the list is complete, or the problem with them. A list knows nothing of the time after it was pasted.
function readPeriod() {
  const [start, end] = [from, until].map((input) => new Date(input.value).getTime());
  if (!start || !end) return { problem: "Give the period that the list covers. It says nothing about work before or after that." };
  if (end > Date.now()) return { problem: "The list's period ends in the future. Give the time at which the list was made, in the time zone shown." };
  if (start >= end) return { problem: "The list's period must start before it ends." };
  return { period: { from: start, until: Math.min(end, pastedAt) } };
}

function report(list, groups, doubts) {
  for (const [name, records] of Object.entries(groups)) setText($(`list-${name}-count`), number(records.length));
  setText($("list-report"), [
    `Found ${number(list.entries.length - list.unmatched.length)} of ${count(list.entries.length, "value")}.`,
    list.otherCase && `${number(list.otherCase)} matched with other capitals.`,
    list.unmatched.length && `Not in the queue: ${examples(list.unmatched, examplesShown)}`,
  ].filter(Boolean).join(" "));
  const reasons = [...doubts].map(([why, n]) => `${count(n, "record")} ${why}`);
  setText($("list-doubts"), reasons.length ? `Cannot tell: ${reasons.join("; ")}.` : "");
}

// Returns the records of the group that the operator has chosen, and a sentence that says what they have in common.
// settled are the records that have been settled from this page. They still show that the list is the right one.
export function applyList(records, settled) {
  const inUse = !$("list").hidden && text.value.trim() !== "";
  const { list, problem } = inUse ? readList([...records, ...settled]) : {};
  $("list-result").hidden = !list;
  if (!list) {
    say($("list-problem"), problem);
    return { records: inUse ? [] : records };
  }

  const { period, problem: periodProblem } = readPeriod(), name = fieldName();
  const groups = { listed: [], absent: [], doubtful: [] }, doubts = new Map();
  for (const record of records) {
    const value = valueOf(record);
    if (list.has(value)) {
      groups.listed.push(record);
      continue;
    }
    const doubt = doubtAbout(record, value, list, period, name);
    groups[doubt ? "doubtful" : "absent"].push(record);
    if (doubt) doubts.set(doubt, 1 + (doubts.get(doubt) ?? 0));
  }
  report(list, groups, doubts);

  const group = $("list-group").querySelector(":checked").value;
  say($("list-problem"), group === "listed" ? "" : periodProblem);
  const meanings = {
    listed: `Your list has the “${name}” of each record.`,
    absent: period && `The “${name}” of each record is missing from your list, which covers ${date(period.from)} to ${date(period.until)}.`,
    doubtful: "Your list cannot tell whether their work happened.",
  };
  return { records: groups[group], meaning: meanings[group] };
}

function showPanel(open) {
  $("list").hidden = !open;
  $("list-toggle").setAttribute("aria-expanded", open);
  if (open) text.focus();
}

// Opens the panel with this list.
export function pasteList(pasted) {
  text.value = pasted;
  showPanel(true);
  text.dispatchEvent(new Event("input", { bubbles: true }));
}

export function onListChange(changed) {
  // What the operator said about the previous list does not hold for this one.
  text.addEventListener("input", () => {
    pastedAt = Date.now();
    columnIsChosen = false;
    from.value = until.value = "";
    $("list-column-choice").hidden = true;
  });
  field.addEventListener("input", () => (columnIsChosen = false));
  column.addEventListener("input", () => (columnIsChosen = true));
  $("list").addEventListener("input", changed);
  $("list-toggle").addEventListener("click", () => {
    showPanel($("list").hidden);
    changed();
  });
}

setText($("list-zone"), Intl.DateTimeFormat().resolvedOptions().timeZone);
