// What every page shares: sending a form to the JSON API, and refreshing a live page.
"use strict";
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const one = (selector, root = document) => root.querySelector(selector);
const REFRESH_MS = 2000;
let refreshes = 0, lastMain = one("main").innerHTML;

// How the page takes in a fresh copy of itself. The inbox replaces both functions.
const page = {
  address: () => location.href,
  update(fresh, afterChange) {
    const main = one("main", fresh), isInUse = one("main details[open], main :is(input, select):focus");
    if (main.innerHTML === lastMain || (isInUse && !afterChange)) return;
    lastMain = main.innerHTML;
    one("main").replaceWith(main);
  },
};

async function refresh(afterChange) {
  const number = ++refreshes, answer = await fetch(page.address()).catch(() => null);
  const html = answer?.ok && (await answer.text().catch(() => null));
  if (number !== refreshes) return; // A later refresh has newer facts.
  one("#signed-out").hidden = answer?.status !== 401;
  one("#offline").hidden = Boolean(html) || answer?.status === 401;
  if (!html) return;
  const fresh = new DOMParser().parseFromString(html, "text/html");
  document.title = fresh.title;
  for (const part of all("[data-fresh]", fresh)) {
    const shown = one(`[data-fresh=${part.dataset.fresh}]`);
    if (shown && !shown.isEqualNode(part)) shown.replaceWith(part.cloneNode(true));
  }
  page.update(fresh, afterChange);
}

// Shows a message in the form until the form is sent again. An empty message clears it.
function showError(form, message) {
  one(".error", form).textContent = message;
  if (message) one(".error", form).scrollIntoView({ block: "nearest" });
}

// Posts a form's JSON, and returns whether the server accepted it.
async function send(form, body) {
  const headers = { "content-type": "application/json" };
  const answer = await fetch(form.dataset.post, { method: "POST", headers, body }).catch(() => null);
  const failure = answer?.ok ? null : await answer?.json().catch(() => null);
  showError(form, answer?.ok ? "" : failure?.error?.message ?? "The server did not answer. Try again.");
  return Boolean(answer?.ok);
}

// A form's button holds part of the body as JSON, and its named fields hold the rest.
document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.dataset.post || form.closest(".item")) return;
  event.preventDefault();
  const choice = one("select", form)?.selectedOptions[0].text;
  if (form.dataset.confirm && !confirm(form.dataset.confirm.replace("{}", () => choice))) return;
  const body = JSON.parse(event.submitter?.value || "{}");
  for (const field of all("[name]", form)) body[field.name] = field.tagName === "SELECT" ? Number(field.value) : field.value;
  if (localStorage.reviewer) body.reviewer = localStorage.reviewer;
  if (await send(form, JSON.stringify(body))) await refresh(true);
});

// The form is reset as it is sent, so that going back does not show one agent's name over another's page.
one("#agent")?.addEventListener("change", ({ target }) => {
  target.blur(); // In a focused list, a key that is meant for the inbox would choose an agent.
  target.form.submit();
  target.form.reset();
});

// Choosing a branch of a response tree shows the whole reply up to that branch.
document.addEventListener("focusin", ({ target }) => {
  if (target.dataset?.path) one(".path", target.closest(".step")).textContent = target.dataset.path;
});

// A goal's "merge into" list is filled when it opens. Otherwise n goals would need n² options.
document.addEventListener("toggle", ({ target }) => {
  const choice = one("select[data-not]", target);
  if (choice?.length !== 1) return;
  const others = all("#goal-ids option").filter((option) => option.value !== choice.dataset.not);
  choice.append(...others.map((option) => option.cloneNode(true)));
}, true);

(async function poll() {
  for (;;) {
    await new Promise((done) => setTimeout(done, REFRESH_MS));
    // The inbox also refreshes in a background tab, where its title shows the count.
    if (one("main[data-live]") && (!document.hidden || one("#items"))) await refresh();
  }
})();
