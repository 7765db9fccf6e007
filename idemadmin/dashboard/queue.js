// The queue of unknown records: keeps it fresh, and holds the selection.

import { events, listRecords } from "./api.js";
import { $, download, say, setPill, setText } from "./dom.js";
import { applyFilter, onFilterChange } from "./filter.js";
import { count, number } from "./format.js";
import { offerLabels } from "./list.js";
import { poll } from "./poll.js";
import { openSettle } from "./settle.js";
import { oldestFirst, RecordTable } from "./table.js";

const maxRecords = 50_000;

let records = null; // null until the queue has been loaded
let matching = []; // the records that pass the filter
let meaning = ""; // what the matching records have in common, in words
let complete = true;
let settled = []; // the latest records that were released or resolved from this page
const selected = new Map(); // by id, in the version that the operator saw. Only matching records are ever selected.

const table = new RecordTable($("queue-table"), {
  has: (record) => selected.has(record.id),
  set(some, on) {
    for (const record of some) {
      if (on) selected.set(record.id, record);
      else selected.delete(record.id);
    }
    show();
  },
});

// Applies the filter. A record that it hides leaves the selection, so that no action reaches a record that the operator cannot see.
function refilter() {
  if (!records) return;
  ({ records: matching, meaning } = applyFilter(records, settled));
  const visible = new Set(matching.map((record) => record.id));
  const hidden = [...selected.keys()].filter((id) => !visible.has(id));
  for (const id of hidden) selected.delete(id);
  if (hidden.length) say($("queue-notice"), `The filter now hides ${count(hidden.length, "record")}, which left the selection.`);
  show();
}

function show() {
  table.show(matching);
  setPill($("queue-count"), number(records.length) + (complete ? "" : "+"), records.length ? "warn" : "good");
  $("queue-count").hidden = false;
  document.title = records.length ? `${number(records.length)} unknown · idem` : "idem";
  say($("queue-empty"), matching.length ? "" : records.length ? "No unknown record matches the filter." : "Nothing to settle. Every outcome is known.");

  const shown = matching.length < records.length ? `${number(matching.length)} of ${count(records.length, "record")}` : count(records.length, "record");
  setText($("selected"), selected.size ? `${number(selected.size)} selected` : `${shown}, oldest first`);
  $("queue-actions").hidden = !records.length;
  $("queue-actions").classList.toggle("active", selected.size > 0);
  $("unselect").hidden = $("release").disabled = $("resolve").disabled = !selected.size;
  $("copy").disabled = $("download").disabled = !chosen().length;
}

// Unselects the records that have changed, because the operator has not seen their new versions.
function dropChanged(found) {
  const changed = [...selected.values()].filter(({ id, version }) => found.get(id)?.version !== version);
  for (const { id } of changed) selected.delete(id);
  if (changed.length && !$("settle").open) say($("queue-notice"), `${count(changed.length, "record")} changed meanwhile, and left the selection.`);
}

async function load(signal) {
  const found = new Map();
  for await (const page of listRecords({ state: "unknown" }, signal)) {
    for (const record of page.records) found.set(record.id, record);
    if (!records) say($("queue-empty"), `Loading… ${count(found.size, "record")} so far.`);
    if (found.size >= maxRecords) break;
  }
  complete = found.size < maxRecords;
  // The oldest come first, so that a new record does not move the row that the operator is about to click.
  records = [...found.values()].sort(oldestFirst);
  dropChanged(found);
  offerLabels(records);
}

export const queue = poll(async (signal) => {
  if (!records && $("queue-error").hidden) say($("queue-empty"), "Loading…");
  try {
    await load(signal);
    say($("queue-error"), complete ? "" : `Only ${number(records.length)} of the unknown records are here. Settle these to see the others.`);
  } catch (error) {
    if (signal.aborted) return;
    say($("queue-error"), `${error.message} ${records ? "The list may be out of date." : "The list cannot be shown."} Trying again…`);
    say($("queue-empty"));
    if (!records?.length) { // an empty list would say that all is well
      records = null;
      $("queue-count").hidden = true;
      return;
    }
  }
  refilter();
}, 3000);

const chosen = () => (selected.size ? [...selected.values()] : matching);
const asLines = (some) => some.map((record) => `${JSON.stringify(record)}\n`).join("");

$("copy").addEventListener("click", async () => {
  const some = chosen();
  try {
    await navigator.clipboard.writeText(asLines(some));
    say($("queue-notice"), `Copied ${count(some.length, "record")} as JSON lines.`);
  } catch {
    say($("queue-notice"), "The browser does not allow copying here. Use Download.");
  }
});
$("download").addEventListener("click", () => download("unknown-records.jsonl", asLines(chosen())));
$("unselect").addEventListener("click", () => {
  selected.clear();
  show();
  $("queue-title").focus({ preventScroll: true });
});
for (const action of ["release", "resolve"]) $(action).addEventListener("click", () => openSettle(action, [...selected.values()].sort(oldestFirst), meaning));

onFilterChange(() => {
  table.rewind();
  refilter();
});

events.addEventListener("changed", ({ detail: { ids, summary } }) => {
  for (const id of ids) selected.delete(id);
  settled = [...settled, ...(records ?? []).filter((record) => ids.has(record.id))].slice(-maxRecords);
  records &&= records.filter((record) => !ids.has(record.id));
  say($("queue-notice"), summary);
  refilter();
  queue.now();
});
