// Talks to the admin API.

import { byteString } from "./bytes.js";

// The token is stored by path, because two admin handlers on one origin may have different tokens.
const tokenSlot = `idem token ${location.pathname}`;

export const token = {
  get: () => sessionStorage.getItem(tokenSlot),
  set: (value) => sessionStorage.setItem(tokenSlot, value),
  forget: () => sessionStorage.removeItem(tokenSlot),
};

// Dispatches "unauthorized" when the token is missing or wrong, and "changed" when records have been settled.
export const events = new EventTarget();

// Failure is a call that failed. Its status is the HTTP status of the API's refusal, or 0 if the API did not answer.
export class Failure extends Error {
  constructor(message, { status = 0, record, forcible } = {}) {
    super(message);
    Object.assign(this, { status, record, forcible });
  }
}

const readTime = 40_000; // longer than the API waits for its store

async function call(path, options) {
  const headers = { ...options.headers };
  if (token.get()) headers.Authorization = `Bearer ${byteString(token.get())}`;
  let response, text;
  try {
    response = await fetch(`api/${path}`, { ...options, headers });
    text = await response.text();
  } catch {
    throw new Failure("idem does not answer.");
  }
  if (response.status === 401) events.dispatchEvent(new Event("unauthorized"));
  if (!/json/.test(response.headers.get("Content-Type"))) {
    throw new Failure(`The answer is not from the admin API: ${response.status} ${text.slice(0, 200).trim()}`);
  }
  const body = JSON.parse(text);
  if (!response.ok) throw new Failure(body.detail, { ...body, status: response.status });
  return body;
}

function get(path, query, signal) {
  const signals = [AbortSignal.timeout(readTime), signal].filter(Boolean);
  return call(`${path}?${new URLSearchParams(query)}`, { signal: AbortSignal.any(signals) });
}

export const getOverview = (minutes, signal) => get("overview", { minutes }, signal);
export const getRecord = (id, body, signal) => get(`records/${encodeURIComponent(id)}`, { body }, signal);

// Yields the records of each page, to the end of the listing.
export async function* listRecords(filter, signal) {
  let after = "";
  do {
    const page = await get("records", { ...filter, limit: 1000, after }, signal);
    yield page;
    after = page.next;
  } while (after);
}

const maxChange = 10_000;

// Sends a change in parts, because one request may name at most maxChange records. Yields the results of each part.
export async function* changeRecords(action, records, change) {
  for (let first = 0; first < records.length; first += maxChange) {
    const refs = records.slice(first, first + maxChange).map(({ id, version }) => ({ id, version }));
    const body = JSON.stringify({ ...change, records: refs });
    yield (await call(`records/${action}`, { method: "POST", headers: { "Content-Type": "application/json" }, body })).results;
  }
}
