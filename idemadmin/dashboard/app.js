// Starts the page, and asks for the token if the API wants one.

import { events, token } from "./api.js";
import { $, say } from "./dom.js";
import { overview } from "./overview.js";
import { queue } from "./queue.js";
import { closeSearch } from "./search.js";

function show(signedIn) {
  $("starting").hidden = true;
  $("sign-in").hidden = signedIn;
  $("sign-out").hidden = !signedIn || !token.get();
  for (const part of document.querySelectorAll("[data-private]")) part.hidden = !signedIn;
}

// The queue waits for the first overview, which tells whether a token is needed.
function enter() {
  overview.start(() => {
    show(true);
    queue.start();
  });
}

events.addEventListener("unauthorized", () => {
  overview.stop();
  queue.stop();
  closeSearch();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  if (token.get()) say($("sign-in-error"), "That token is wrong. Use the admin token that idem was started with.");
  say($("overview-error"));
  token.forget();
  show(false);
  $("token").focus();
});

$("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  token.set($("token").value.trim());
  event.target.reset();
  say($("sign-in-error"));
  enter();
});

$("sign-out").addEventListener("click", () => {
  token.forget();
  location.reload();
});

enter();
