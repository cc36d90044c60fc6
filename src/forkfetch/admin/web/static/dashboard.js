// Keeps a page current, or says why it is not. Every page and form also works without this.
import { morph } from "./morph.js";

const POLL_MS = 2000;
const PATIENCE_MS = 15000;
const REST_FACTOR = 10; // A page that is slow to make, such as a search, is asked for less often.
const CLICK_MS = 700;

const page = document.getElementById("page");
const [pulse, whyNotLive] = ["pulse", "why-not-live"].map((id) => document.getElementById(id));
let [timer, isAsking, pressedAt, submittedAt] = [0, false, -Infinity, -Infinity];
let lastTook = page.dataset.trouble ? 0 : performance.getEntriesByType("navigation")[0]?.responseStart ?? 0;
let asOf = page.dataset.asOf;

const restMs = () => Math.max(POLL_MS, REST_FACTOR * Math.min(lastTook, 3000));

function say(state, text, why = "") {
  document.body.dataset.state = state;
  if (pulse.textContent !== text) pulse.textContent = text;
  if (whyNotLive.textContent !== why) whyNotLive.textContent = why;
}

function sayStale(text, why) {
  say("stale", text, `${why}${asOf ? ` What you see is from ${asOf}.` : ""} Still trying.`);
}

function sayCurrent() {
  if (page.dataset.trouble) say("trouble", page.dataset.trouble);
  else say("live", restMs() < 2 * POLL_MS ? "Live" : `Live, every ${Math.round(restMs() / 1000)} s`);
}

function updateTicks() {
  const [all, boxes] = [document.getElementById("select-page"), [...document.querySelectorAll("[name=job]")]];
  const count = boxes.filter((box) => box.checked).length;
  if (all) Object.assign(all, { hidden: false, checked: count === boxes.length, indeterminate: count % boxes.length });
  for (const button of document.querySelectorAll("[data-needs-selection]")) button.disabled = count === 0;
}

function searchOn() {
  const link = document.querySelector("#search-on[data-follow]");
  if (link) location.replace(link.href);
}

async function show(response, url) {
  const text = await response.text();
  const fresh = new DOMParser().parseFromString(text, "text/html").getElementById("page");
  if (!fresh) return sayStale("Not live", "Something else answered in the dashboard's place. Reload, or sign in again.");
  const isSameKind = fresh.dataset.section === page.dataset.section;
  if (fresh.dataset.trouble && !(isSameKind && (page.dataset.section || page.dataset.trouble))) {
    return sayStale(fresh.dataset.trouble, `${fresh.dataset.cause.replace(/\.$/, "")}.`);
  }
  // The address may be that of a form, which must not be sent again.
  if (page.dataset.trouble && !fresh.dataset.trouble && !page.dataset.section) return location.replace(url);
  await new Promise((resume) => setTimeout(resume, pressedAt + CLICK_MS - performance.now())); // Let a click land.
  if (performance.now() < submittedAt + PATIENCE_MS) return; // A second click must send the very same form.
  fresh.querySelector("#select-page")?.removeAttribute("hidden");
  morph(page, fresh);
  document.title = fresh.ownerDocument.title;
  asOf = page.dataset.asOf;
  updateTicks();
  if (page.dataset.poll) sayCurrent();
  else say("still", "Not live", fresh.querySelector("#why-not-live").textContent);
}

async function refresh() {
  clearTimeout(timer);
  if (isAsking || document.hidden || !page.dataset.poll) return;
  isAsking = true;
  const began = performance.now();
  const late = setTimeout(() => sayStale("Waiting", "The answer is late."), POLL_MS + 2 * lastTook);
  try {
    // From the origin, since fetch refuses an address that was opened with a password in it.
    const url = new URL(page.dataset.poll, location.origin);
    const response = await fetch(url, { signal: AbortSignal.timeout(PATIENCE_MS), redirect: "manual" });
    clearTimeout(late);
    lastTook = response.status < 500 ? performance.now() - began : 0;
    await show(response, url);
  } catch {
    sayStale("Offline", "The dashboard does not answer.");
  }
  clearTimeout(late);
  isAsking = false;
  timer = setTimeout(refresh, restMs());
}

function catchUp() {
  if (document.hidden && page.dataset.poll) say("live", "Paused while hidden");
  else refresh();
}

addEventListener("change", ({ target }) => {
  if (target.id === "select-page") for (const box of document.querySelectorAll("[name=job]")) box.checked = target.checked;
  updateTicks();
});
addEventListener("pointerdown", () => (pressedAt = performance.now()));
// The second click of a double one may land on the next page, where Pause has become Resume.
addEventListener("click", (event) => event.detail > 1 && event.target.closest("button") && event.preventDefault());
addEventListener("submit", ({ submitter }) => {
  if (submitter?.formMethod === "dialog") return;
  submittedAt = performance.now();
  if (page.dataset.poll) say("still", "Sending");
});
addEventListener("pageshow", ({ persisted }) => {
  for (const box of document.querySelectorAll("[name=job]")) box.checked = false;
  updateTicks();
  submittedAt = -Infinity;
  if (persisted) refresh();
});
document.addEventListener("visibilitychange", catchUp);

// Back then leads to the list, and not to a form that the browser offers to send again.
const wayBack = document.getElementById("go-back")?.getAttribute("href");
if (wayBack) history.replaceState(null, "", wayBack);
updateTicks();
if (page.dataset.poll) {
  sayCurrent();
  timer = setTimeout(refresh, restMs());
}
searchOn();
