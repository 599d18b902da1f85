// Makes calls to the service. The token is sent only in a header, and is kept only in this tab.

import { h } from "./dom.js";

const TOKEN = "gp-distill token";

/** An error from the service. `status` is 0 if the service did not answer. */
export class ServiceError extends Error {
  constructor(message, status, code) {
    super(message);
    Object.assign(this, { status, code });
  }

  get needsToken() {
    return this.status === 401 || this.code === "predict_only";
  }
}

export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (value) => sessionStorage.setItem(TOKEN, value),
  forget: () => sessionStorage.removeItem(TOKEN),
};

/** Return a random Idempotency-Key. `crypto.randomUUID` is available only over HTTPS. */
export const freshKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/**
 * Throw if the file has changed since it was chosen. A browser refuses to send such a file, but
 * reports that as a network error.
 */
export async function requireUnchanged(file) {
  try {
    await file.slice(0, 1).arrayBuffer();
  } catch {
    throw new Error(`${file.name} has changed or moved since you chose it. Choose it again.`);
  }
}

/**
 * Send a request, and return the response or throw a `ServiceError`. Paths are relative, so that
 * the page also works under a proxy's prefix.
 */
export async function send(path, { query = {}, key, ...options } = {}) {
  const given = Object.entries(query).filter(([, value]) => (value ?? null) !== null);
  const url = given.length ? `${path}?${new URLSearchParams(given)}` : path;
  // A header holds bytes, and the service expects the token in UTF-8.
  const sent = token.get();
  const bytes = String.fromCharCode(...new TextEncoder().encode(sent ?? ""));
  const headers = bytes ? { Authorization: `Bearer ${bytes}` } : {};
  if (key) headers["Idempotency-Key"] = key;
  let response;
  try {
    response = await fetch(url, { ...options, headers, cache: "no-store" });
  } catch (error) {
    if (options.signal?.aborted) throw error;
    throw new ServiceError(
      "The service did not answer. Check that gp-distill serve is running.",
      0,
    );
  }
  if (response.ok) return response;
  const { error, code } = await response.json().catch(() => ({}));
  const message = error ?? `The answer was ${response.status}, from a proxy and not the service.`;
  const refusal = new ServiceError(message, response.status, code);
  // When several calls fail with the same wrong token, only the first asks for another.
  if (refusal.needsToken && sent === token.get()) {
    dispatchEvent(new CustomEvent("needs-token", { detail: refusal }));
  }
  throw refusal;
}

export async function call(path, options) {
  const response = await send(path, options);
  if (response.status === 204) return null;
  return response.json().catch((error) => {
    throw options?.signal?.aborted
      ? error
      : new ServiceError("The service's answer was cut off.", 0);
  });
}

/** Download a file, and return its warnings. A plain link could not send the token. */
export async function download(path, query) {
  const response = await send(path, { query });
  const [, name] = response.headers.get("Content-Disposition").match(/filename="(.*)"/);
  save(await response.blob(), name);
  return JSON.parse(response.headers.get("Model-Warnings") ?? "[]");
}

function save(blob, name) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export function pause(seconds) {
  return new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
}
