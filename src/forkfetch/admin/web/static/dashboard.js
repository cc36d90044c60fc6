// Keeps a page current. Every page and form also works without this; only the chart needs it.
// Stored text is never handled here: the server escapes it, and whole elements are swapped in.
import { drawChart, remember } from "./chart.js";

const POLL_MS = 2000;
const PATIENCE_MS = 10000;

const pulse = document.getElementById("pulse");
let pointerDown = false;

function inUse(region) {
  const selection = getSelection();
  const selected = !selection.isCollapsed && region.contains(selection.anchorNode);
  return pointerDown || selected || region.querySelector(":focus-visible") !== null;
}

function record(page) {
  const { time, processed, failed } = page.getElementById("pulse").dataset;
  remember({ time: Number(time), processed: Number(processed), failed: Number(failed) });
  drawChart();
}

function showPulse(live) {
  const text = live ? "Live" : "Offline, retrying";
  if (pulse.textContent !== text) pulse.textContent = text;
  document.body.classList.toggle("offline", !live);
}

async function refresh() {
  // From the origin, since fetch refuses an address that was opened with a password in it.
  const url = new URL(document.body.dataset.poll, location.origin);
  const response = await fetch(url, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const region of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(region.id);
    if (fresh && !fresh.isEqualNode(region) && !inUse(region)) region.replaceWith(fresh);
  }
  record(page);
}

async function poll() {
  if (!document.hidden) await refresh().then(() => showPulse(true), () => showPulse(false));
  setTimeout(poll, POLL_MS);
}

function watchSelection(selectPage) {
  const boxes = [...selectPage.form.querySelectorAll("[name=job]")];
  const update = (event) => {
    if (event?.target === selectPage) for (const box of boxes) box.checked = selectPage.checked;
    const count = boxes.filter((box) => box.checked).length;
    selectPage.checked = count === boxes.length;
    selectPage.indeterminate = count > 0 && count < boxes.length;
    for (const button of document.querySelectorAll("[data-needs-selection]")) button.disabled = count === 0;
  };
  selectPage.form.addEventListener("change", update);
  addEventListener("pageshow", update);
  update();
}

for (const event of ["pointerdown", "pointerup", "pointercancel"]) {
  addEventListener(event, () => (pointerDown = event === "pointerdown"));
}
addEventListener("resize", drawChart);

if (pulse) {
  record(document);
  setTimeout(poll, POLL_MS);
}
const selectPage = document.getElementById("select-page");
if (selectPage) watchSelection(selectPage);
const searchOn = document.getElementById("search-on");
if (searchOn) location.replace(searchOn.href);
