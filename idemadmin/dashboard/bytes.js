// Converts between text, bytes and base64.

// Returns a string with one character for each byte of the text's UTF-8. btoa and HTTP headers need that form.
export const byteString = (text) => Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte)).join("");

export const toBase64 = (text) => btoa(byteString(text));
export const fromBase64 = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
