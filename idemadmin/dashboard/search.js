// Searches all records by key or label.

import { events, getRecord, listRecords } from "./api.js";
import { $, say, setText } from "./dom.js";
import { count } from "./format.js";
import { oldestFirst, RecordTable } from "./table.js";

const maxFound = 5000;
const table = new RecordTable($("search-table"));
let current, query;

async function search(text) {
  current?.abort();
  const run = (current = new AbortController()), found = new Map(), leftOut = new Map();
  let pages = 0;
  const report = (state) => {
    if (run !== current) return;
    table.show([...found.values()].sort(oldestFirst).reverse());
    setText($("search-progress"), state);
  };
  const soFar = () => `${count(found.size, "record")} found`;

  query = text;
  $("search").hidden = $("search-stop").hidden = false;
  setText($("search-title"), `Search for “${text}”`);
  say($("search-error"));
  table.rewind();
  report("Searching…");
  try {
    for await (const page of listRecords({ search: text }, run.signal)) {
      for (const record of page.records) found.set(record.id, record);
      for (const [why, n] of Object.entries(page.left_out ?? {})) leftOut.set(why, n + (leftOut.get(why) ?? 0));
      report(`Searching… ${count(++pages, "page")} read, ${soFar()}.`);
      if (found.size >= maxFound) run.abort();
    }
    if (!found.size && /^[0-9a-f]{64}$/.test(text)) await findByID(text, found, run.signal);
    const gaps = [...leftOut].map(([why, n]) => ` Left out, since ${why}: ${count(n, "record")}.`).join("");
    report(found.size || gaps ? `${soFar()}.${gaps}` : "No record has exactly this key, label value or id. It may have been released, or have expired.");
  } catch (error) {
    if (!run.signal.aborted) say($("search-error"), error.message);
    run.abort();
    report(`Stopped before the end, with ${soFar()}. There may be more.`);
  }
  if (run === current) $("search-stop").hidden = true;
}

async function findByID(id, found, signal) {
  try {
    found.set(id, await getRecord(id, false, signal));
  } catch (error) {
    if (error.status !== 404) throw error;
  }
}

export function closeSearch() {
  current?.abort();
  $("search").hidden = true;
}

$("search-form").addEventListener("submit", (event) => {
  event.preventDefault();
  const text = $("search-text").value.trim();
  if (!text) return;
  search(text);
  $("search-title").focus();
});
$("search-stop").addEventListener("click", () => current.abort());
$("search-close").addEventListener("click", () => {
  closeSearch();
  $("search-text").focus();
});
events.addEventListener("changed", () => {
  if (!$("search").hidden) search(query);
});
