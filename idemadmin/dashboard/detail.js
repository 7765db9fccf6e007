// Shows one record.

import { getRecord } from "./api.js";
import { describeBody } from "./body.js";
import { $, html, say } from "./dom.js";
import { count, date, labelsOf, requestOf, stepsOf, tones } from "./format.js";
import { openSettle } from "./settle.js";

const dialog = $("detail");
let current, shown;

const meanings = {
  done: "The work has ended, and will not run again while this record is kept.",
  running: "The work is running, and will store its own result.",
  unknown: "Nobody knows whether the work happened.",
};

const facts = (pairs) => html("dl", { class: "facts" },
  pairs.filter(([, value]) => value).flatMap(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]));
const code = (text) => text && html("code", {}, text);
const section = (title, ...content) => html("section", { class: "fields" }, html("h3", {}, title), ...content);

// Formats the time at which a record expires. A record that is kept for ever has a time far in the future, or the zero time.
function expiry(time) {
  const years = new Date(time).getUTCFullYear() - new Date().getUTCFullYear();
  return Math.abs(years) < 90 ? date(time) : "For ever";
}

function describe(record) {
  const labels = labelsOf(record).map(([name, value]) => [name, code(value)]);
  return [
    html("p", {}, html("span", { class: `pill ${tones[record.state]}` }, record.state), " ", meanings[record.state]),
    record.unreadable && html("p", { class: "note warn" }, `This record cannot be read: ${record.unreadable}.`),
    labels.length && section("Labels", facts(labels)),
    stepsOf(record).length && describeSteps(record),
    section("Work", facts([
      ["Request", requestOf(record)], ["Key", code(record.key)], ["Scope", code(record.scope)], ["Operation", record.op],
      ["Strategy", record.strategy], ["Namespace", record.namespace], ["Attempt", record.attempt && String(record.attempt)],
      ["Instance", record.instance], ["Started", date(record.started_at)],
      ["Stopped by", record.state !== "done" && date(record.stopped_by)], ["Kept until", expiry(record.expires_at)],
      ["Id", code(record.id)], ["Version", code(record.version)],
    ])),
    record.result && describeResult(record),
  ].filter(Boolean);
}

function describeSteps(record) {
  const advice = "These steps have happened. If you release the record, the same request resumes after them, and they do not run again.";
  return section("Finished steps",
    facts(stepsOf(record).map((step) => [step.name, date(step.finished_at)])),
    record.state === "unknown" && html("p", { class: "note" }, advice));
}

function describeResult({ id, result }) {
  const { signal } = current;
  const reveal = html("button", { id: "detail-reveal", click: () => attempt(signal, async () => {
    const whole = (await getRecord(id, true, signal)).result ?? {};
    const headers = Object.entries(whole.headers ?? {}).flatMap(([name, values]) => values.map((value) => `${name}: ${value}`));
    const parts = html("div", { class: "fields", tabindex: -1 }, headers.length && html("pre", {}, headers.join("\n")), await describeBody(whole));
    reveal.replaceWith(parts);
    parts.focus();
  }) }, "Show headers and body");
  return section("Stored result", facts([["Status", result.status && String(result.status)], ["Body", count(result.size ?? 0, "byte")]]), reveal);
}

async function attempt(signal, task) {
  say($("detail-error"));
  try {
    await task();
  } catch (error) {
    if (!signal.aborted) say($("detail-error"), error.message);
  }
}

export function openDetail(id) {
  current?.abort();
  const { signal } = (current = new AbortController()), loading = html("p", { class: "muted" }, "Loading…");
  $("detail-content").replaceChildren(loading);
  $("detail-actions").hidden = true;
  dialog.showModal();
  attempt(signal, async () => {
    shown = await getRecord(id, false, signal);
    $("detail-content").replaceChildren(...describe(shown));
    $("detail-actions").hidden = shown.state !== "unknown" || Boolean(shown.unreadable);
  }).then(() => loading.remove());
}

$("detail-close").addEventListener("click", () => dialog.close());
for (const action of ["release", "resolve"]) {
  $(`detail-${action}`).addEventListener("click", () => {
    dialog.close();
    openSettle(action, [shown]);
  });
}
