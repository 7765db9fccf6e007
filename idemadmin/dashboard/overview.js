// Shows this instance's counts and the store's health.

import { events, getOverview } from "./api.js";
import { drawChart, duplicates, total } from "./chart.js";
import { $, say, setPill, setText } from "./dom.js";
import { date, number } from "./format.js";
import { poll } from "./poll.js";

const notKnown = "–";
const duplicateWords = { replayed: "replayed", duplicate: "refused as duplicates", "in-progress": "refused as in progress" };

function showCounts({ instance, namespace, since, outcomes }) {
  setText($("instance"), namespace ? `${instance} · ${namespace}` : instance);
  setText($("stopped"), number(total(outcomes, duplicates)));
  setText($("stopped-parts"), duplicates.map((name) => `${number(outcomes[name] ?? 0)} ${duplicateWords[name]}`).join(" · "));
  setText($("since"), `Counted by this instance since it started, on ${date(since)}`);
}

// Shows the store's health. store is null if idem itself did not answer.
function showHealth(store) {
  const up = store && !store.error;
  setPill($("store-state"), ...(up ? ["Up", "good"] : store ? ["Down", "bad"] : ["Not known", ""]));
  say($("store-error"), store?.error);
  setText($("store-unknown"), up ? number(store.unknown) : notKnown);
  setText($("store-running"), up ? number(store.running) : notKnown);
  setText($("store-pending"), store ? number(store.pending_writes) : notKnown);
  setText($("store-latency"), up ? latency(store.latency_ms) : notKnown);
  $("store-unknown").classList.toggle("attention", Boolean(up && store.unknown));
  $("store-pending").classList.toggle("attention", Boolean(store?.pending_writes));
}

const latency = (ms) => (ms < 0.1 ? "< 0.1 ms" : `${ms.toFixed(ms < 10 ? 1 : 0)} ms`);

let onFirstAnswer;

const live = poll(async (signal) => {
  try {
    const answer = await getOverview($("window").querySelector(":checked").value, signal);
    showCounts(answer);
    showHealth(answer.store);
    drawChart(answer);
    setPill($("connection"), "Live", "good");
    say($("overview-error"));
  } catch (error) {
    if (signal.aborted) return;
    showHealth(null);
    setPill($("connection"), "Not connected", "bad");
    say($("overview-error"), `${error.message} What you see may be out of date. Trying again…`);
    return;
  }
  onFirstAnswer?.();
  onFirstAnswer = null;
}, 2000);

export const overview = {
  start(then) {
    onFirstAnswer = then;
    live.start();
  },
  stop: live.stop,
};

$("window").addEventListener("change", live.now);
events.addEventListener("changed", live.now);
