// Keeps what has been typed, so that it outlasts a reload. It stays in this tab's sessionStorage.

const PREFIX = "gp-distill typed ";

/** Return a store of JSON values under `scope`. Setting a key to undefined removes it. */
export function memory(scope) {
  const all = () => new Map(JSON.parse(sessionStorage.getItem(PREFIX + scope)));
  const save = (map) => sessionStorage.setItem(PREFIX + scope, JSON.stringify([...map]));
  return {
    get: (key) => all().get(key),
    keys: () => [...all().keys()],
    set(key, value) {
      const map = all();
      if (value === undefined) map.delete(key);
      else map.set(key, value);
      save(map);
    },
    clear: () => sessionStorage.removeItem(PREFIX + scope),
  };
}

export function forgetTyped() {
  for (const key of Object.keys(sessionStorage)) {
    if (key.startsWith(PREFIX)) sessionStorage.removeItem(key);
  }
}

/** Return what a control shows. For a `select` that is its text, since options can move. */
export function stateOf(control) {
  if (control.type === "checkbox") return control.checked;
  return control.options ? (control.selectedOptions[0]?.text ?? null) : control.value;
}

export function restore(control, state) {
  if (state === undefined) return control;
  if (control.type === "checkbox") control.checked = state;
  else if (control.options)
    control.selectedIndex = [...control.options].findIndex(({ text }) => text === state);
  else control.value = state;
  return control;
}

/** Give `control` the state that `store` has under `key`, and store each change. Return it. */
export function remembered(control, store, key) {
  control.addEventListener("input", () => store.set(key, stateOf(control)));
  return restore(control, store.get(key));
}
