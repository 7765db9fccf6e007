// Puts numbers, times and records into words.

const numbers = new Intl.NumberFormat("en");
export const number = (n) => numbers.format(n);
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

export const clock = (time) => new Date(time).toLocaleTimeString("en-GB");

const dates = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle: "long" });
export const date = (time) => dates.format(new Date(time));

export function age(time) {
  const seconds = Math.max(0, (Date.now() - Date.parse(time)) / 1000);
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= size) ?? [1, "s"];
  return `${Math.floor(seconds / size)} ${unit}`;
}

export const labelsOf = (record) => Object.entries(record.labels ?? {});
export const requestOf = (record) => [record.method, record.path].filter(Boolean).join(" ") || record.op || record.strategy;
export const stepsOf = (record) => record.steps ?? [];
export const keyOf = (record) => record.key || record.id;

// A label's name goes with its value, because an order and a customer can have the same number. A trace's id tells a person nothing.
export const nameOf = (record) => {
  const labels = labelsOf(record).filter(([name, value]) => value && name !== "traceparent");
  return labels.map(([name, value]) => `${name} ${value}`).join(" · ") || keyOf(record);
};

export const tones = { done: "good", running: "busy", unknown: "warn" };
