// Reads a pasted list as rows and columns, and tells which ids it seems to mention.

// plain removes the differences that nobody can see, such as a byte order mark or a no-break space.
export const plain = (text) => text.normalize("NFKC").replace(/\p{Cf}/gu, "");

// A bullet, a checkbox or a number in front of a line, such as "- ", "[x] " or "12. ".
const marker = /^(?: *(?:[-*+–—] +|[•◦▪‣·●]|\(?\d+[.)] |\d+[.)](?=\t)|\[[ x]\] )\t?)+/i;
// Quotes, brackets and punctuation before and after a value, and a single full stop.
const before = /[\s"'`“”‘’„«»[({<#*•=-]/.source, after = /[\s"'`“”‘’«»\])}>*:]/.source;
const wrapping = new RegExp(`^${before}+|(?<!${after})${after}+$|(?<!\\.)\\.$`, "g");
// A separator and the cell after it, which is quoted text or all up to the next separator.
const cell = /[\t,;|]( *"[^"]*" *(?=$|[\t,;|])|[^\t,;|]*)/g;

// Returns the header row, if the list has one, and the other rows. Each row is an array of cells.
// isValue tells whether a record has that value. Such a value is never cut up, even if it holds a comma or a space.
// Spaces separate cells too, unless keepSpaces is set or the text is a table with another separator.
export function readRows(text, isValue, keepSpaces) {
  const unwrap = (value) => (isValue(value.trim()) ? value.trim() : value.replace(wrapping, ""));
  const lines = plain(text).split(/[\r\n]+/)
    .map((line) => (isValue(line.trim()) ? line : line.replace(marker, "")))
    .filter((line) => /[\p{L}\p{N}]/u.test(line));
  const cellsOf = (line) => (isValue(unwrap(line)) ? [unwrap(line)] : [...`,${line}`.matchAll(cell)].map((found) => unwrap(found[1])));
  let rows = lines.map(cellsOf);
  const isHeader = rows.length > 1 && !/\d/.test(lines[0]) && !rows[0].flatMap((name) => [name, ...name.split(" ")]).some(isValue);
  const header = isHeader ? rows.shift() : [];
  const separated = lines.length > 1 && [header, ...rows].some((row) => row.findLastIndex(Boolean) > 0);
  if (!keepSpaces && !separated) rows = rows.map((row) => row.flatMap((value) => value.split(/ +/).map(unwrap)));
  return { header, rows };
}

// Matches an id that a spreadsheet has rounded (1.23457E+17), or that a page has cut short (ch_3Nx…).
export const damaged = /^\d(\.\d+)?e\+\d+$|\w\.\.\./i;

const wordsOf = (text) => plain(text).toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? [];
const withoutLeadingZeros = (text) => text.replace(/(?<!\d)0+(?=\d)/g, "");

// outline reduces an id to its letters and digits, so that "ORD 007" and "ord-7" have the same outline.
export const outline = (text) => withoutLeadingZeros(wordsOf(text).join(""));

// A UUID has five words, and may have a prefix.
const maxWordsOfID = 7;

// Returns the outline of every run of words in the text. For "paid: ord-7" they include "ord7" and "7".
export function outlinesIn(text) {
  const words = wordsOf(text).flatMap((word) => word.match(/^(\p{L}+)(\d+)$/u)?.slice(1) ?? word);
  const runs = [words.join("")];
  for (let first = 0; first < words.length; first++) {
    let run = "";
    for (const word of words.slice(first, first + maxWordsOfID)) {
      run += word;
      runs.push(run);
    }
  }
  return runs.map(withoutLeadingZeros);
}
