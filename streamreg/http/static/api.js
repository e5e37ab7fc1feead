// Client of the HTTP API. The token is sent in a header, never in a URL.

const TOKEN_STORAGE_KEY = "streamreg-token";
const REQUEST_TIMEOUT_MS = 8000;

/** A response with an error status. */
export class ApiError extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN_STORAGE_KEY) !== null;
export const setToken = (token) => sessionStorage.setItem(TOKEN_STORAGE_KEY, token);
export const clearToken = () => sessionStorage.removeItem(TOKEN_STORAGE_KEY);

// A browser would resolve the segments "." and "..", however they were encoded.
const encodeSegment = (name) => (/^\.\.?$/.test(name) ? `@${name}` : encodeURIComponent(name));

/** Returns the JSON body at /v1/<segments>, or throws ApiError. */
export async function getJson(segments, parameters = {}) {
  const url = `v1/${segments.map(encodeSegment).join("/")}?${new URLSearchParams(parameters)}`;
  const headers = hasToken() ? { Authorization: `Bearer ${sessionStorage.getItem(TOKEN_STORAGE_KEY)}` } : {};
  const response = await fetch(url, { headers, signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
  if (response.ok) return response.json();
  throw new ApiError(response.status, (await response.json()).detail);
}
