// The route (model, series, sort order, filters) is in the URL fragment, so every view has a link.

export const getRoute = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** Returns the URL fragment of `route`, without the keys whose value is undefined. */
export function buildHref(route) {
  return `#${new URLSearchParams(Object.entries(route).filter(([, value]) => value !== undefined))}`;
}

/** Merges `changes` into the route without adding a history entry, for sorting and searching. */
export function updateRoute(changes) {
  history.replaceState(null, "", buildHref({ ...getRoute(), ...changes }));
  dispatchEvent(new HashChangeEvent("hashchange"));
}

/** Returns the model's selectable terms and the selected one. */
export function getTermSelection(model, route) {
  const terms = model.terms.length ? model.terms : ["(Intercept)"];
  return { terms, term: terms.includes(route.term) ? route.term : terms[0] };
}
