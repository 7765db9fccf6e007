// Shows a stored body: as text if it is text, unpacked if it is compressed, and otherwise in hexadecimal.

import { fromBase64 } from "./bytes.js";
import { download, html } from "./dom.js";
import { count } from "./format.js";

const textShown = 100_000, bytesShown = 256;
const formats = new Map([["gzip", "gzip"], ["x-gzip", "gzip"], ["deflate", "deflate"], ["br", "brotli"], ["zstd", "zstd"]]);

// Unpacks a body, and stops soon after the part that is shown, because a small body can unpack to a huge one.
async function unpack(bytes, encoding) {
  const reader = new Blob([bytes]).stream().pipeThrough(new DecompressionStream(formats.get(encoding.toLowerCase()))).getReader();
  const chunks = [];
  for (let size = 0; size <= textShown;) {
    const { done, value } = await reader.read();
    if (done) break;
    chunks.push(value);
    size += value.length;
  }
  await reader.cancel();
  return new Uint8Array(await new Blob(chunks).arrayBuffer());
}

function asText(bytes) {
  try {
    // The bytes are decoded as a stream, so that a last character that was cut in two is not an error.
    const text = new TextDecoder("utf-8", { fatal: true }).decode(bytes.subarray(0, textShown), { stream: bytes.length > textShown });
    return /[\x00-\x08\x0e-\x1f]/.test(text) ? null : text;
  } catch {
    return null;
  }
}

const asHex = (bytes) => Array.from(bytes.subarray(0, bytesShown), (byte, i) => byte.toString(16).padStart(2, "0") + (i % 16 === 15 ? "\n" : " ")).join("");

export async function describeBody({ headers, body = "" }) {
  const stored = fromBase64(body), encoding = headers?.["Content-Encoding"]?.join(", "), notes = [];
  if (!stored.length) return [html("p", { class: "muted" }, "The body is empty.")];
  let bytes = stored;
  if (encoding && encoding !== "identity") {
    try {
      bytes = await unpack(stored, encoding);
      notes.push(`Unpacked from ${encoding}.`);
    } catch {
      notes.push(`This browser cannot unpack it as ${encoding}.`);
    }
  }
  const text = asText(bytes), limit = text === null ? bytesShown : textShown;
  if (text === null) notes.push("It is not text, so it is shown in hexadecimal.");
  if (bytes.length > limit) notes.push(`These are the first ${count(limit, "byte")}.`);
  return [
    html("pre", { id: "detail-body", tabindex: 0 }, text ?? asHex(bytes)),
    notes.length && html("p", { class: "muted" }, notes.join(" ")),
    html("button", { click: () => download("body", stored) }, "Download the body as stored"),
  ];
}
