// Releases or resolves records: a form, a dry run, a confirmation, and what became of each.

import { changeRecords, events } from "./api.js";
import { $, html, say, setText } from "./dom.js";
import { count, nameOf, number, requestOf, stepsOf } from "./format.js";
import { readResult } from "./result.js";

const actions = {
  release: {
    verb: "Release",
    past: "Released",
    purpose: "Release a record only if its work did not happen.",
    consequence: () => "A released key runs again on its next retry. If the work did happen, it will happen twice.",
    steps: "Releasing lets the same request resume after them, and they do not run again.",
  },
  resolve: {
    verb: "Resolve",
    past: "Resolved",
    purpose: "Resolve a record if its work did happen, with the response that its caller should have got.",
    steps: "Resolving says that the rest of the work happened too: no further step will run.",
    consequence: (n) => "Retries get this response, and the work does not run again. A resolved result never changes."
      + (n > 1 ? ` All ${number(n)} records get the same response, so it should hold nothing that belongs to just one.` : ""),
  },
};
const namesShown = 200, requestsShown = 5;

// These hints say what resolving stores for work that is not an HTTP request.
const ofCall = "For a Go call, the body is its value in JSON.", ofMessage = "A message is only marked as handled.";
const resultHints = new Map([["call", ofCall], ["step", ofCall], ["message", ofMessage], ["position", ofMessage]]);

const dialog = $("settle");
let action, records, meaning, change, refused, busy = false;

// Opens the dialog for exactly these records. inCommon says, in words, which filter they passed.
export function openSettle(name, some, inCommon = "") {
  if (busy) return;
  [action, records, meaning] = [name, some, inCommon];
  $("settle-form").reset();
  $("result").hidden = $("result").disabled = action !== "resolve";
  const hints = new Set(action === "resolve" ? records.map((record) => resultHints.get(record.strategy)) : []);
  setText($("settle-purpose"), [actions[action].purpose, ...hints].filter(Boolean).join(" "));
  dialog.showModal();
  showStep("form");
}

function showStep(step, title = `${actions[action].verb} ${count(records.length, "record")}`, summary = []) {
  setText($("settle-title"), title);
  setText($("settle-cancel"), step === "report" ? "Close" : "Cancel");
  say($("settle-error"));
  $("settle-skip").hidden = true;
  $("settle-fields").hidden = $("settle-review").hidden = step !== "form";
  $("settle-back").hidden = $("settle-confirm").hidden = step !== "confirm";
  $("force-offer").hidden = step !== "form" || !$("force").checked;
  $("settle-summary").replaceChildren(...summary.filter(Boolean));
  say($("settle-scope"), step === "report" ? "" : describeScope());
  listNames(records.map((record) => [record, requestOf(record) + (stepsOf(record).length ? `, after ${stepNames([record])}` : "")]));
  // The confirming button never gets the focus, because an Enter key that is still held would press it.
  $(step !== "form" ? "settle-title" : action === "resolve" ? "result-status" : "reason").focus();
}

// Says what the records have in common. It also counts them by request, so that a refund among payments is noticed.
function describeScope() {
  if (records.length < 2) return meaning;
  const kinds = [...Map.groupBy(records, requestOf)].sort(([, a], [, b]) => b.length - a.length);
  const parts = kinds.slice(0, requestsShown).map(([request, some]) => `${number(some.length)} × ${request}`);
  if (kinds.length > requestsShown) parts.push(`and ${count(kinds.length - requestsShown, "other request")}`);
  return `You selected ${parts.join(", ")}. ${meaning}`;
}

const stepNames = (some) => [...new Set(some.flatMap(stepsOf).map((step) => step.name))].join(", ");

// Says what the action means for work that stopped halfway, or returns nothing if no record has finished steps.
function describeSteps() {
  const begun = records.filter((record) => stepsOf(record).length);
  if (!begun.length) return undefined;
  return html("p", { class: "note" }, `${count(begun.length, "record")} ${begun.length === 1 ? "has" : "have"} finished steps: ${stepNames(begun)}. ${actions[action].steps}`);
}

// Force applies to the whole selection, and not only to the record that was refused.
function describeForce() {
  const running = records.filter((record) => Date.parse(record.stopped_by) > Date.now());
  return `This is forced: the first attempt may still be running${running.length ? ` for ${count(running.length, "record")}` : ""}.`;
}

function listNames(entries, limit = namesShown) {
  const items = entries.slice(0, limit).map(([record, remark]) => html("li", {}, html("bdi", {}, nameOf(record)), " ", html("span", { class: "muted" }, remark)));
  if (entries.length > limit) {
    const showAll = html("button", { type: "button", class: "quiet", click: () => listNames(entries, Infinity) }, `Show the other ${number(entries.length - limit)}`);
    items.push(html("li", {}, showAll));
  }
  $("settle-records").replaceChildren(...items);
  $("settle-records").hidden = !items.length;
}

async function whileBusy(button, text, task) {
  if (busy) return;
  const before = button.textContent, setBusy = (on) => {
    busy = on;
    dialog.setAttribute("closedby", on ? "none" : "closerequest");
    for (const other of dialog.querySelectorAll("footer button")) other.disabled = on;
  };
  setBusy(true);
  setText(button, text);
  try {
    await task();
  } finally {
    setText(button, before);
    setBusy(false);
  }
}

// Replaces a record's id in a message of the API with its labels, because an id means nothing to a person.
const plainly = (message, record) => (record ? message.replace(record.id, `“${nameOf(record)}”`) : message);

function showRefusal(error) {
  refused = records.find((record) => record.id === error.record);
  say($("settle-error"), plainly(error.message, refused));
  if (error.forcible) $("force-offer").hidden = false;
  $("settle-skip").hidden = !refused || records.length < 2;
  $("settle-title").focus();
  $("settle-error").scrollIntoView({ block: "nearest" });
}

async function review() {
  try {
    const typed = action === "resolve" ? readResult() : {};
    change = { reason: $("reason").value.trim(), force: $("force").checked, result: typed.result };
    for await (const _ of changeRecords(action, records, { ...change, dry_run: true }));
    const what = `${actions[action].verb} ${count(records.length, "record")}`;
    setText($("settle-confirm"), what);
    showStep("confirm", `${what}?`, [
      html("p", { class: "note warn" }, actions[action].consequence(records.length)),
      describeSteps(),
      change.force && html("p", { class: "note bad" }, describeForce()),
      typed.text && html("pre", { tabindex: 0 }, typed.text),
      html("p", {}, html("span", { class: "muted" }, "Reason: "), change.reason),
      html("p", { class: "muted" }, "Every record has passed a dry run. Nothing has been changed yet."),
    ]);
  } catch (error) {
    showRefusal(error);
  }
}

async function confirm() {
  const results = [];
  let failure;
  try {
    for await (const part of changeRecords(action, records, change)) results.push(...part);
  } catch (error) {
    failure = error;
  }
  const ids = new Set(results.filter(({ error }) => !error).map(({ record }) => record.id));
  const summary = ids.size ? `${actions[action].past} ${count(ids.size, "record")}.` : "";
  events.dispatchEvent(new CustomEvent("changed", { detail: { ids, summary } }));

  if (ids.size === records.length) {
    dialog.close();
    $("queue-title").focus();
  } else if (failure?.status && !results.length) {
    showStep("form");
    showRefusal(failure);
  } else {
    showReport(ids.size, results.filter(({ error }) => error), failure);
  }
}

function showReport(changed, failed, failure) {
  if (!dialog.open) dialog.showModal();
  showStep("report", `${actions[action].past} ${number(changed)} of ${count(records.length, "record")}`);
  listNames(failed.map(({ record, error }) => [record, plainly(error, record)]), Infinity);
  const rest = count(records.length - changed - failed.length, "record");
  say($("settle-error"), [
    failed.length && `${count(failed.length, "record")} failed, as listed below.`,
    failure && (failure.status ? `For the last ${rest}: ${failure.message}` : `${failure.message} It is not known what became of ${rest}: see whether they are still in the queue.`),
  ].filter(Boolean).join(" "));
}

$("settle-form").addEventListener("submit", (event) => {
  event.preventDefault();
  whileBusy($("settle-review"), "Checking…", review);
});
$("settle-confirm").addEventListener("click", (event) => {
  // This button appears where Review was, so the second half of a double click on Review must not confirm.
  if (event.detail < 2) whileBusy($("settle-confirm"), "Working…", confirm);
});
$("settle-skip").addEventListener("click", () => {
  records = records.filter((record) => record !== refused);
  showStep("form");
  $("settle-review").focus();
});
$("settle-back").addEventListener("click", () => showStep("form"));
$("settle-cancel").addEventListener("click", () => dialog.close());
