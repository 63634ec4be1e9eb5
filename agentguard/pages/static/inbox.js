// The inbox. Three rules keep a reviewer from approving what they did not mean to:
// 1. A refresh never moves a card. A card that closes stays in place, and says what happened.
// 2. A key acts only on the selected card, and only while that card's action is on screen.
// 3. While a card has a form open, keys type into the form, and only the form can decide the card.
const READING_MS = 400; // A card that the page selected by itself ignores keys for this long.
const KEEP_CLOSED_MS = 60_000;
let selected, ignoreKeysUntil = 0, lastClosedAt = 0, isUsingKeys = false;

const openCards = () => all(".item:not(.closed)");
const openForm = (card) => one("form[data-name]:not([hidden])", card);
const isTyping = () => document.activeElement.matches("textarea:enabled, input:enabled, select:enabled");
const box = (card) => one(".proposal", card).getBoundingClientRect();
const isOnScreen = (card) => box(card).top > -box(card).height / 4 && box(card).top < innerHeight - Math.min(box(card).height, 160);
const offCentre = (card) => Math.abs(box(card).top + box(card).bottom - innerHeight);
const cardInView = () => openCards().filter(isOnScreen).sort((a, b) => offCentre(a) - offCentre(b))[0];

function select(card, delay = 0) {
  if (card === selected) return;
  selected?.classList.remove("current");
  card?.classList.add("current");
  selected = card;
  ignoreKeysUntil = Date.now() + delay;
}

function reveal(card) {
  card.scrollIntoView({ block: "nearest" });
  if (!isOnScreen(card)) one(".proposal", card).scrollIntoView({ block: "start" });
}

// The nearest open card after this one or, with a step of -1, before it.
function neighbour(card, step) {
  const cards = step > 0 ? all(".item") : all(".item").reverse();
  return cards.slice(cards.indexOf(card) + 1).find((other) => !other.matches(".closed"));
}

function disableButtons(card, disabled) {
  for (const button of all("button:not(.outcome *)", card)) button.disabled = disabled;
}

// Text boxes stay editable, so that a reviewer's next keystrokes still land in them.
function closeCard(card) {
  card.classList.add("closed");
  disableButtons(card, true);
  lastClosedAt = Date.now();
  if (card === selected) select(undefined);
}

function inboxAddress() {
  const url = new URL(location.href);
  for (const card of all(".item").filter((card) => !one("[data-final]", card)).slice(-100)) url.searchParams.append("shown", card.dataset.id);
  return url;
}

function updateInbox(fresh) {
  const hadSelection = Boolean(selected);
  if (!openCards().length && !isTyping() && Date.now() - lastClosedAt > KEEP_CLOSED_MS) one("#items").replaceChildren();
  for (const card of all(".item")) {
    const twin = fresh.getElementById(card.id);
    if (!twin) continue;
    for (const part of [".age", ".outcome"]) {
      if (one(part, card).outerHTML !== one(part, twin).outerHTML) one(part, card).replaceWith(one(part, twin));
    }
    if (twin.matches(".closed") && !card.matches(".closed")) closeCard(card);
  }
  const arrivals = all(".item:not(.closed)", fresh).filter((card) => !document.getElementById(card.id));
  one("#items").append(...arrivals);
  one("#none").hidden = openCards().length > 0;
  // If the selected card has only just closed, a key may still be on its way to that card.
  if (!selected && openCards()[0] === arrivals[0]) select(arrivals[0], hadSelection ? REFRESH_MS : READING_MS);
}

function callVerdict(fields) {
  const type = one("[type=radio]:checked", fields)?.value ?? "edit";
  if (type !== "edit") return JSON.stringify({ type, message: one(`[data-for=${type}] textarea`, fields)?.value });
  return `{"type":"edit","arguments":${jsonOf(one(".field", fields)) || "{}"}}`;
}

function verdictOf(form, button) {
  const reviewer = one("#reviewer")?.value ?? null, calls = all("fieldset", form).map(callVerdict);
  if (calls.length) return `{"reviewer":${JSON.stringify(reviewer)},"calls":[${calls}]}`;
  return JSON.stringify({ ...JSON.parse(button.value), reviewer, message: one("[name=message]", form)?.value });
}

async function decide(card, form, button) {
  const other = !card.matches(".closed") && openForm(card);
  if (other && other !== form) return showError(other, "Nothing was sent. Send this form, or cancel it first.");
  let body;
  try {
    body = verdictOf(form, button);
  } catch (error) {
    return showError(form, error.message);
  }
  disableButtons(card, true);
  if (await send(form, body)) {
    const next = card === selected && (neighbour(card, 1) ?? neighbour(card, -1));
    for (const field of all("textarea, input, select", card)) field.disabled = true;
    closeCard(card);
    if (next) select(next, READING_MS);
    if (next && isUsingKeys) reveal(next); // With a mouse, this would move a card under the pointer.
  } else disableButtons(card, card.matches(".closed"));
  one("[data-final]", card)?.removeAttribute("data-final"); // A label may just have been changed.
  await refresh();
}

function showForm(card, name) {
  for (const form of all("form[data-name]", card)) form.hidden = form.dataset.name !== name;
  if (!name) return;
  // An edit of one call starts at the argument that the guard doubts.
  const doubted = one(".doubt code", card)?.textContent, form = openForm(card);
  const start = all("fieldset > .field > .members > .field", form).find((field) => field.dataset.label === doubted);
  one("input, select, textarea, button", start ?? form).focus();
}

function onKey(event) {
  const { target } = event, key = event.key.toLowerCase(), form = target.closest("form[data-name]");
  isUsingKeys = true;
  if (form && key === "escape") showForm(form.closest(".item"));
  if (form && key === "enter" && (event.ctrlKey || event.metaKey)) one("button.main", form).click();
  if (form && key === "enter" && target.matches("input")) event.preventDefault(); // It would send half an edit.
  if (isTyping() || event.ctrlKey || event.metaKey || event.altKey || !/^\w$/.test(key)) return;
  if (selected && openForm(selected)) return showForm(selected, openForm(selected).dataset.name);
  if (!selected || key === "j" || key === "k") {
    const next = selected ? neighbour(selected, key === "j" ? 1 : -1) : cardInView() ?? openCards()[0];
    if (next) select(next, selected || key === "j" || key === "k" ? 0 : READING_MS), reveal(next);
    return;
  }
  const button = one(`[data-key="${key}"]`, selected);
  if (!button || event.repeat || Date.now() < ignoreKeysUntil) return;
  event.preventDefault();
  if (isOnScreen(selected)) button.click();
  else reveal(selected);
}

if (one("#items")) {
  Object.assign(page, { address: inboxAddress, update: updateInbox });
  const selectAround = ({ target }) => target.closest(".item:not(.closed)") && select(target.closest(".item"));
  document.addEventListener("keydown", onKey);
  document.addEventListener("pointerdown", () => (isUsingKeys = false));
  document.addEventListener("scroll", () => {
    if (!selected || !(isOnScreen(selected) || openForm(selected))) select(cardInView());
  });
  one("#items").addEventListener("focusin", selectAround);
  one("#items").addEventListener("click", (event) => {
    const { target } = event, opener = target.closest("[data-open]");
    // The second click of a double-click could land on a button that has only just appeared.
    if (event.detail > 1 && target.closest("button")) return event.preventDefault();
    selectAround(event);
    if (opener) showForm(target.closest(".item"), opener.dataset.open);
  });
  one("#items").addEventListener("submit", (event) => {
    event.preventDefault();
    decide(event.target.closest(".item"), event.target, event.submitter);
  });
  const nameBox = one("#reviewer"); // Only operators have it. A reviewer's name comes from the sign-in.
  if (nameBox) nameBox.value = localStorage.reviewer ?? "";
  nameBox?.addEventListener("input", () => (localStorage.reviewer = nameBox.value));
  select(one(".item:target") ?? openCards()[0]);
}
