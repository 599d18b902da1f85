// Builds all of the page's elements, so that a user's text is never parsed as markup.

/**
 * Build an element, as in `h("a.button", {href}, "text", child)`. Strings become text nodes, and
 * false and null are left out.
 */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

/**
 * Run `change`. If it removes the focused control from `place`, focus the control that replaces it,
 * or else the section's heading.
 */
export function keepingFocus(place, change) {
  const nameOf = (element) => element.tagName + (element.ariaLabel ?? element.textContent);
  const focused = document.activeElement;
  const heading = place.closest("section")?.querySelector("h2");
  const wasWithin = place.contains(focused);
  change();
  if (!wasWithin) return;
  // A control that has only been moved loses the focus too.
  if (focused.checkVisibility()) return focused.focus({ preventScroll: true });
  const alike = [...place.querySelectorAll(focused.tagName)].filter((one) => one.checkVisibility());
  (alike.find((one) => nameOf(one) === nameOf(focused)) ?? heading)?.focus({ preventScroll: true });
}

export function card(title, ...children) {
  return h("section.card", { "aria-label": title }, h("h2", { tabindex: -1 }, title), children);
}

export function field(label, control, hint) {
  return h("label.field", h("span", label), control, hint && h("small", hint));
}

/** Return the words by which a message can name `control`. */
export function labelOf(control) {
  return control.ariaLabel ?? control.labels[0].firstChild.textContent;
}

/** Build a `select`. Its values are the positions of `labels`, since a label may be any text. */
export function choice(labels, chosen, attributes = {}) {
  const options = labels.map((label, i) => h("option", { value: i }, String(label)));
  const select = h("select", attributes, options);
  select.selectedIndex = chosen;
  return select;
}

export function table(headings, rows) {
  const isFigure = (cell) => typeof cell === "string" && /^-?\d/.test(cell);
  const head = h(
    "tr",
    headings.map((heading) => h("th", { scope: "col" }, heading)),
  );
  const body = rows.map((cells) =>
    h(
      "tr",
      cells.map((cell, i) =>
        h(isFigure(cell) ? "td.figure" : "td", { "data-label": headings[i] }, cell),
      ),
    ),
  );
  return h("div.wide", h("table.list", h("thead", head), h("tbody", body)));
}

export function problem(message, ...rest) {
  return h("div.notice.no", { role: "alert" }, h("p", message), rest);
}

export function warnings(messages = []) {
  const items = messages.map((message) => h("li", message));
  return items.length > 0 && h("div.notice.caution", h("strong", "Warnings"), h("ul", items));
}

export function waiting(text) {
  return h("p.waiting", { role: "status" }, text);
}
