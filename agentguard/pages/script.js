"use strict";
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const one = (selector, root = document) => root.querySelector(selector);
const REFRESH_MS = 2000;
// A key meant for one item must not land on the next, which nobody has read.
const READING_MS = 400;
let currentId, currentSince = 0, lastMain, noticeTimer, changes = 0;

function say(text) {
  one("#notice").textContent = text;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (one("#notice").textContent = ""), 6000);
}

function select(item) {
  if (item?.id !== currentId) currentSince = Date.now();
  currentId = item?.id;
  for (const other of all(".item")) other.classList.toggle("current", other === item);
}

function mergeItems(fresh) {
  const list = one("#items"), ids = all(".item", fresh).map((item) => item.id);
  for (const item of all(".item")) {
    const twin = fresh.getElementById(item.id);
    if (twin) one(".age", item).replaceWith(one(".age", twin));
    else if (item.id !== currentId) item.remove();
    else if (!item.inert) {
      // It stays in place, so that nothing moves under the reviewer's hand.
      item.inert = true;
      one(".age", item).textContent = "Closed by someone else, or expired. Press J for the next.";
    }
  }
  for (const id of ids) if (!document.getElementById(id)) list.append(fresh.getElementById(id));
  one("#none").hidden = all(".item").length > 0;
  if (!one(".item.current")) select(one(".item"));
}

async function refresh(force) {
  const before = changes, answer = await fetch(location.href);
  if (!answer.ok) return say(`The server answered ${answer.status}, so this page is out of date.`);
  const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
  if (before !== changes) return;
  document.title = fresh.title;
  for (const count of all("[data-count]", fresh)) one(`[data-count=${count.dataset.count}]`).replaceWith(count);
  if (one("#items")) return mergeItems(fresh);
  const main = one("main", fresh), isBusy = one("main details[open], main :is(input, select):focus");
  if (main.innerHTML !== lastMain && (force || !isBusy)) {
    lastMain = main.innerHTML;
    one("main").replaceWith(main);
  }
}

// Fields marked as JSON go as typed: parsing them here would round large numbers.
function bodyOf(form, button) {
  const members = Object.entries(JSON.parse(button?.value || "{}")).map(([k, v]) => [k, JSON.stringify(v)]);
  const calls = all("[data-arguments]", form).map((field) => (JSON.parse(field.value), field.value));
  if (calls.length) members.push(["arguments", `[${calls}]`]);
  for (const field of all("[name]", form)) {
    members.push([field.name, field.tagName === "SELECT" ? field.value : JSON.stringify(field.value)]);
  }
  if (one("#reviewer")) members.push(["reviewer", JSON.stringify(one("#reviewer").value)]);
  return `{${members.map(([name, json]) => `"${name}":${json}`)}}`;
}

document.addEventListener("submit", async (event) => {
  const form = event.target, item = form.closest(".item");
  if (!form.dataset.post) return;
  event.preventDefault();
  if (item && Date.now() - currentSince < READING_MS && item.id === currentId && changes) return;
  if (form.dataset.confirm && !confirm(form.dataset.confirm)) return;
  try {
    const body = bodyOf(form, event.submitter), headers = { "content-type": "application/json" };
    const answer = await fetch(form.dataset.post, { method: "POST", headers, body });
    if (!answer.ok) say((await answer.json()).error.message);
    if (!answer.ok && answer.status !== 409) return;
    if (answer.ok && item) say(event.submitter.dataset.done);
    changes++;
    if (item) {
      const next = item.nextElementSibling ?? item.previousElementSibling;
      item.remove();
      select(next);
    }
    await refresh(true);
  } catch (error) {
    say(error instanceof SyntaxError ? `That is not JSON: ${error.message}` : "The server cannot be reached.");
  }
});

document.addEventListener("click", ({ target }) => {
  const item = target.closest(".item"), opener = target.closest("[data-open]");
  if (item && item.id !== currentId) {
    select(item);
    currentSince = 0;
  }
  if (!opener) return;
  for (const form of all("form[data-name]", item)) form.hidden = form.dataset.name !== opener.dataset.open;
  one("form[data-name]:not([hidden]) textarea:not([hidden])", item).focus();
});

document.addEventListener("focusin", ({ target }) => {
  if (target.dataset?.path) one(".path", target.closest(".step")).textContent = target.dataset.path;
});

// A list of goals for every goal would make the page grow with their square.
document.addEventListener("toggle", ({ target }) => {
  const choice = one("select[data-not]", target);
  if (choice?.length !== 1) return;
  const others = all("#goal-ids option").filter((option) => option.value !== choice.dataset.not);
  choice.append(...others.map((option) => option.cloneNode(true)));
}, true);

document.addEventListener("keydown", (event) => {
  const { key, target } = event, form = target.closest("form[data-name]");
  if (form && key === "Escape") {
    form.hidden = true;
    target.blur();
  } else if (form && key === "Enter" && (event.ctrlKey || event.metaKey)) one("button", form).click();
  if (target.matches("input, textarea, select") || event.ctrlKey || event.metaKey || event.altKey) return;
  const item = one(".item.current");
  if (!item) return;
  if (key === "j" || key === "k") {
    const next = key === "j" ? item.nextElementSibling : item.previousElementSibling;
    if (next) select(next), next.scrollIntoView({ block: "nearest" });
  } else if (/^\w$/.test(key) && !event.repeat && !item.inert && one(`[data-key="${key}"]`, item)) {
    event.preventDefault();
    one(`[data-key="${key}"]`, item).click();
  }
});

if (one("#reviewer")) {
  one("#reviewer").value = localStorage.reviewer ?? "";
  one("#reviewer").addEventListener("input", ({ target }) => (localStorage.reviewer = target.value));
}
select(one(".item"));
lastMain = one("main").innerHTML;
(async function poll() {
  for (;;) {
    await new Promise((done) => setTimeout(done, REFRESH_MS));
    const isWatched = one("main[data-live]") && (!document.hidden || one("#items"));
    if (isWatched) await refresh().catch(() => say("The server cannot be reached."));
  }
})();
