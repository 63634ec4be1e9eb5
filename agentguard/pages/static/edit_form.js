// The form in which a reviewer edits a call's arguments. pages/edit_form.py describes its fields.
const membersOf = (field) => all(":scope > .members > .field, :scope > .members > .member > .field", field);

// Returns a field's value as JSON text, or "" to leave it out. A number goes as it was typed,
// because parsing would round a large one.
function jsonOf(field) {
  const { kind, label, blank } = field.dataset;
  if (kind === "object" || kind === "list") {
    const members = membersOf(field).map((member) => [member.dataset.label, jsonOf(member)]).filter(([, json]) => json);
    if (!members.length) return blank;
    if (kind === "list") return `[${members.map(([, json]) => json)}]`;
    return `{${members.map(([name, json]) => `${JSON.stringify(name)}:${json}`)}}`;
  }
  const control = one("input, select, textarea", field);
  if (kind === "text") return control.value ? JSON.stringify(control.value) : blank;
  if (!control.value.trim()) return blank;
  try {
    const value = JSON.parse(control.value);
    if (kind !== "number" || typeof value === "number") return control.value;
  } catch {}
  control.focus();
  throw new Error(`${label} is not ${kind === "number" ? "a number, such as 12.5" : "JSON"}.`);
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-remove]")) target.closest(".member").remove();
  if (!target.matches("[data-add]")) return;
  const members = one(":scope > .members", target.parentElement);
  members.append(target.previousElementSibling.content.cloneNode(true));
  one("input, select, textarea", members.lastElementChild)?.focus();
});
