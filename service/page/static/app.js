// The entry point: shows the view that the URL's hash names, or asks for the token first.

import { token } from "./api.js";
import { heading } from "./controls.js";
import { field, fill, h, problem, waiting } from "./dom.js";
import { forgetDraft } from "./draft.js";
import { homeView } from "./home.js";
import { jobView } from "./job.js";
import { modelView } from "./model.js";
import { forgetTyped } from "./typed.js";

// A view is called with `{signal, refresh}` and the groups of its pattern. `signal` aborts when the
// user leaves the view.
const ROUTES = [
  [/^(?:#\/?)?$/, homeView],
  [/^#\/jobs\/([\w-]+)$/, jobView],
  [/^#\/models\/(\w[\w.-]*)(?:\/(\d+))?$/, modelView],
];

const main = document.querySelector("main");
const signOut = document.getElementById("sign-out");
let viewController = new AbortController();

function startView() {
  viewController.abort();
  viewController = new AbortController();
  signOut.hidden = !token.get();
  document.getElementById("reference").hidden = true;
  return viewController.signal;
}

function present(content) {
  fill(main, content);
  document.title = `${main.querySelector("h1").textContent} - gp-distill`;
  scrollTo(0, 0);
  (main.querySelector("[type=password]") ?? main.querySelector("h1")).focus({
    preventScroll: true,
  });
}

async function refresh() {
  let signal = startView();
  fill(main, waiting("Loading…"));
  const [pattern, view] = ROUTES.find(([known]) => known.test(location.hash)) ?? [];
  let content;
  try {
    if (!view) throw new Error("There is nothing at this address.");
    content = await view({ signal, refresh }, ...pattern.exec(location.hash).slice(1));
  } catch (error) {
    if (signal.aborted) return;
    signal = startView(); // This stops whatever the failed view has started.
    const again = h("button", { type: "button", onclick: refresh }, "Try again");
    const ways = h("div.actions", again, h("a", { href: "#/" }, "See all models"));
    content = [heading("This cannot be shown"), problem(error.message, ways)];
  }
  if (signal.aborted) return;
  // The API reference needs the token too, which a link cannot send.
  document.getElementById("reference").hidden = Boolean(token.get());
  present(content);
}

function askForToken({ detail: refusal }) {
  const cause =
    refusal.code === "predict_only" ? "That token may only predict." : "That token is wrong.";
  const refused = token.get() && problem(`${cause} Enter the service's DISTILL_TOKEN.`);
  token.forget();
  startView();
  const input = h("input", { type: "password", required: true });
  const onsubmit = (event) => {
    event.preventDefault();
    token.set(input.value.trim());
    refresh();
  };
  const hint = "The DISTILL_TOKEN that it was started with. It is kept until you close this tab.";
  const submit = h("button.primary", "Continue");
  present([
    heading("This service needs its token"),
    h("form.card.narrow", { onsubmit }, refused, field("Token", input, hint), submit),
  ]);
}

signOut.addEventListener("click", () => {
  token.forget();
  forgetDraft();
  forgetTyped();
  refresh();
});
addEventListener("needs-token", askForToken);
addEventListener("hashchange", refresh);
refresh();
