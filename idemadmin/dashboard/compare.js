// Compares records with a pasted list. An operator releases what is "not in the list", and a wrong release runs work twice.
// So a record is absent only if the list would have had it and holds nothing like it. Every other record is in doubt.

import { damaged, outline, outlinesIn, plain, readRows } from "./paste.js";

export const everyColumn = "every";

// Returns a function that gives its previous result again while its arguments stay the same.
// The queue is filtered at every refresh and keystroke, and reading a long list takes seconds.
function rememberLast(compute) {
  const same = (a, b) => a === b || (Array.isArray(a) && a.length === b.length && a.every((item, i) => same(item, b[i])));
  let last;
  return (...inputs) => {
    if (!last || !same(inputs, last.inputs)) last = { inputs, result: compute(...inputs) };
    return last.result;
  };
}

const mentionsIn = rememberLast((text) => new Set(text.split(/[\r\n]+/).flatMap(outlinesIn)));

const fold = (value) => value.toLowerCase();

// Returns the pasted text as a table, with the index of the column that holds the ids if that is beyond doubt.
// values are those that the records have for the field, and fieldName is the name of that field.
export const readTable = rememberLast((text, values, fieldName) => {
  const known = new Set(values.map((value) => fold(plain(value).trim()))), isValue = (value) => known.has(fold(value));
  const { header, rows } = readRows(text, isValue, values.some((value) => value.trim().includes(" ")));
  const width = rows.reduce((most, row) => Math.max(most, row.findLastIndex(Boolean) + 1), 0);
  if (width < 2 || rows.length + Math.sign(header.length) < 2) return { text, header, rows, columns: [] };

  const columns = Array.from({ length: width }, (_, i) => ({ name: header[i] ?? "", cells: rows.map((row) => row[i]).filter(Boolean) }));
  const named = columns.filter(({ name }) => outline(name) === outline(fieldName));
  const matching = columns.filter(({ cells }) => cells.some(isValue));
  // A column of bare numbers may hold amounts that equal an id by chance, so only its header or the operator can choose it.
  const likely = named.length || matching.some(({ cells }) => cells.some((value) => isValue(value) && /^[\d.]+$/.test(value))) ? named : matching;
  return { text, header, rows, columns, suggested: likely.length === 1 ? columns.indexOf(likely[0]) : undefined };
});

export const readColumn = rememberLast((table, column, values) => new PastedList(table, column, values));

// PastedList answers whether a value is in one column of a table, or in every column.
class PastedList {
  #text;
  #found = new Set(); // the records' values that the list holds
  #unmatchedOutlines;
  #resemblances = new Map(); // the answers of resembles, by value

  constructor(table, column, values) {
    const cells = column === everyColumn ? table.rows.flat() : table.rows.map((row) => row[column]);
    const spellings = Map.groupBy(new Set(values), (value) => fold(plain(value).trim()));
    this.#text = table.text;
    this.entries = [...new Set(cells.filter(Boolean))];
    this.unmatched = [];
    this.otherCase = 0; // how many entries match only if letter case is ignored
    for (const entry of this.entries) {
      const candidates = spellings.get(fold(entry)) ?? [];
      const exact = candidates.find((value) => plain(value).trim() === entry);
      // If two records differ only in letter case, case matters in these ids.
      const match = exact ?? (candidates.length === 1 ? candidates[0] : undefined);
      if (match === undefined) this.unmatched.push(entry);
      else this.#found.add(match);
      if (match !== exact) this.otherCase++;
    }
    this.damaged = this.unmatched.find((entry) => damaged.test(entry));
    this.#unmatchedOutlines = new Set(this.unmatched.filter((entry) => /\d/.test(entry)).map(outline));
  }

  has(value) {
    return this.#found.has(value);
  }

  // Tells whether the list may mean this value though it does not hold it: in another spelling ("ORD 007" for "ord-7"),
  // without its prefix ("7"), inside other text, or in another column.
  resembles(value) {
    if (!this.#resemblances.has(value)) this.#resemblances.set(value, this.#findResemblance(value));
    return this.#resemblances.get(value);
  }

  #findResemblance(value) {
    // A label joins several values with commas, and a spreadsheet keeps only 15 digits of a number.
    const forms = [value, ...value.split(","), value.replace(/(?<=^\d{15})\d+$/, (rest) => "0".repeat(rest.length))];
    return forms.some((form) => mentionsIn(this.#text).has(outline(form)))
      || (this.#unmatchedOutlines.size > 0 && outlinesIn(value).some((part) => this.#unmatchedOutlines.has(part)));
  }
}

// Says why the list cannot show that a record's work did not happen, or returns "" if it can.
// value is the record's value of the field, and period has the times from and until which the list is complete.
export function doubtAbout(record, value, list, period, fieldName) {
  if (!value) return `without ${fieldName}`;
  if (value.startsWith("sha256:")) return `with ${fieldName} stored only as a hash`;
  if (list.resembles(value)) return "similar to something in the list";
  if (!period) return "not compared until you give the list's period";
  if (Date.parse(record.started_at) < period.from) return "older than the list";
  // Work can take effect until it has stopped, which may be long after it started.
  if (Date.parse(record.stopped_by) > period.until) return "newer than the list, or possibly still running when it was made";
  return "";
}
