// Requests that need more care than an HTMX attribute gives, with errors fit to be shown.
export const UNREACHABLE = "The server could not be reached. Check your connection and retry.";

export const ourHeaders = () => ({ "HX-Request": "true", "X-CSRFToken": document.querySelector('meta[name="csrf-token"]').content });

/** Resolves to the HTML that came back, and to where the server would send the page, if anywhere. */
export async function request(url, body) {
  const headers = ourHeaders();
  let response, text;
  try {
    // A read that hangs on a dead connection would hold up every later one. An upload may be slow.
    response = await fetch(url, body ? { method: "POST", body, headers } : { headers, signal: AbortSignal.timeout(30_000) });
    text = await response.text();
  } catch {
    throw new Error(UNREACHABLE);
  }
  if (!response.ok) {
    throw Object.assign(new Error(explain(response.status, response.headers.get("Content-Type"), text)), {
      status: response.status,
    });
  }
  return { html: text, redirect: response.headers.get("HX-Redirect") };
}

/** Our own errors are plain text. Anything else came from a proxy. */
export function explain(status, type, text) {
  if (type?.startsWith("text/plain") && text) return text;
  return status === 413 ? "That is too large for the server." : `The server answered with error ${status}.`;
}

/** `crypto.randomUUID` is missing over plain HTTP. */
export function randomId() {
  return Array.from(crypto.getRandomValues(new Uint32Array(4)), (n) => n.toString(36)).join("");
}
