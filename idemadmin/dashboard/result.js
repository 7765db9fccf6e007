// Reads the response that an operator has typed.

import { toBase64 } from "./bytes.js";
import { $ } from "./dom.js";

const withoutBody = [204, 205, 304];

// Returns the typed response twice: as the API takes it, and as text for the operator to confirm.
// It throws on an obvious mistake, because a stored result cannot be corrected later.
export function readResult() {
  const status = Number($("result-status").value), body = $("result-body").value;
  const lines = $("result-headers").value.split("\n").map((line) => line.trim()).filter(Boolean);
  const headers = Object.create(null);
  for (const line of lines) {
    const [, name, value] = line.match(/^([^:\s]+):\s*(.*)$/) ?? [];
    if (!name) throw new Error(`“${line}” is not a header. Write it as Name: value.`);
    (headers[name.toLowerCase()] ??= []).push(value);
  }
  if (withoutBody.includes(status)) {
    if (body) throw new Error(`A response with status ${status} has no body. Remove the body, or change the status.`);
  } else if (/[/+]json\s*(;|$)/i.test(headers["content-type"]?.[0]) && !isJSON(body)) {
    throw new Error("The body is not JSON, but Content-Type says that it is. Correct one of them.");
  }
  return { result: { status, headers, body: toBase64(body) }, text: [`Status ${status}`, ...lines, "", body].join("\n").trimEnd() };
}

function isJSON(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}
