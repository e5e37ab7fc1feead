// The prediction form. Its answer always belongs to the inputs that are shown and to the current fit.

import { ApiError, getJson } from "../api.js";
import { getById, setText } from "../dom.js";
import { STATUS_LABELS, formatPercent } from "../format.js";
import { lacksOnlyLevels } from "../status.js";
import { formatRange, formatValue } from "./numbers.js";
import { createNode, patchChildren } from "./patch.js";

const DEBOUNCE_MS = 250;
const NUMBER_PATTERN = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;
const TIME_ATTRIBUTES = { type: "datetime-local", step: 1, min: "1679-01-02T00:00", max: "2261-12-30T00:00" };
const TEXT_ATTRIBUTES = { type: "text", size: 8, autocomplete: "off", spellcheck: false };
const EXPECTED_VALUES = {
  number: "a number, such as 1250.5",
  text: "text or a number",
  time: "a complete date and time in the years 1679 to 2261",
};

const [form, output] = [getById("predict"), getById("prediction")];
// `requestId` identifies the latest request, so that a slower, earlier response is discarded.
let state = {};
let debounceTimer;

export function renderPrediction(data, isNewView) {
  const { model, snapshot } = data;
  const formKey = JSON.stringify([model.name, snapshot.series, model.formula]);
  if (isNewView || formKey !== state.formKey) {
    state = { formKey, requestId: 0, isEdited: false, controls: createControls(model) };
    patchChildren(output);
  }
  state.data = data;
  updateControls(data);
  const suggestedValues = state.isEdited ? [] : state.controls.map(({ input }) => input.value);
  const answerKey = JSON.stringify([snapshot.window, snapshot.event_time, snapshot.fit, suggestedValues]);
  if (answerKey !== state.answerKey) {
    state.answerKey = answerKey;
    output.ariaLive = "off"; // A screen reader announces only the answers that the user asked for.
    requestPrediction();
  }
}

function createControls(model) {
  const controls = [...model.fields, ...(model.time_parameter ? [model.time_parameter] : [])].map((name, index) => {
    const [kind, input] = createInput(name, model, { id: `input-${index}`, "aria-describedby": `hint-${index}` });
    const hint = createNode("p", { class: "note", id: `hint-${index}` });
    return { name, kind, input, hint, node: createNode("div", {}, createNode("label", { for: input.id }, name), input, hint) };
  });
  getById("prediction-inputs").replaceChildren(...controls.map(({ node }) => node));
  getById("predict-button").hidden = !controls.length;
  return controls;
}

/** Returns the kind of value that the parameter `name` takes, and its element. */
function createInput(name, { time_parameter, levels, text_fields }, attributes) {
  if (name === time_parameter) return ["time", createNode("input", { ...TIME_ATTRIBUTES, ...attributes })];
  if (Object.hasOwn(levels, name)) {
    return ["text", createNode("select", attributes, ...levels[name].map((level) => createNode("option", { value: level }, level)))];
  }
  return [text_fields.includes(name) ? "text" : "number", createNode("input", { ...TEXT_ATTRIBUTES, ...attributes })];
}

/** Shows the range of each field. The values follow the data until the user edits or focuses one. */
function updateControls({ details, lastTime, now }) {
  const isPristine = !state.isEdited && !state.controls.some(({ input }) => input === document.activeElement);
  for (const { name, input, hint } of state.controls) {
    const suggestion = details.inputs.find(({ field }) => field === name);
    if (isPristine) input.value = suggestion ? (suggestion.value ?? "") : formatLocalTime(new Date(lastTime ?? now));
    const { min, max } = suggestion ?? {};
    setText(hint, min == null ? "" : `seen ${formatRange(min, max, (max - min) / 20)}`);
  }
}

const formatLocalTime = (date) => new Date(date - 6e4 * date.getTimezoneOffset()).toISOString().slice(0, 19);

/** Returns the query parameter of a control, or undefined if its value is invalid. */
function parseInput({ kind, input }) {
  if (kind === "time") return input.value && input.validity.valid ? new Date(input.value).toISOString() : undefined;
  if (kind === "text") return input.value || undefined;
  const text = input.value.trim().replace("−", "-");
  return NUMBER_PATTERN.test(text) && Number.isFinite(+text) ? text : undefined;
}

async function requestPrediction() {
  clearTimeout(debounceTimer);
  const [requestState, requestId] = [state, ++state.requestId];
  const { controls, data } = state;
  for (const control of controls) control.input.ariaInvalid = String(parseInput(control) === undefined);
  const invalid = controls.find(({ input }) => input.ariaInvalid === "true");
  if (invalid) return patchChildren(output, createError(`${invalid.name} must be ${EXPECTED_VALUES[invalid.kind]}.`));
  const parameters = controls.map((control) => [control.name, parseInput(control)]);
  const nodes = await getJson(["models", data.model.name, "series", data.snapshot.series, "predict"], parameters).then(
    (response) => createAnswer(response, data),
    (error) => {
      if (error.status !== 422) requestState.answerKey = undefined; // The next refresh retries.
      return [createError(error instanceof ApiError ? `No prediction: ${error.message}.` : "The service does not answer.")];
    },
  );
  if (requestState === state && requestId === state.requestId) patchChildren(output, ...nodes);
}

const createError = (text) => createNode("p", { class: "error" }, text);

function createAnswer({ estimate, robust, extrapolating, confidence_level, status }, { scale, model, snapshot }) {
  if (estimate === null) {
    const reason = lacksOnlyLevels(snapshot, model) ? "a level has no rows" : STATUS_LABELS[status].toLowerCase();
    return [createNode("p", { class: "note" }, `The rows do not determine a prediction here (${reason}).`)];
  }
  if (scale.convert(estimate) === null) return [createError(`The predicted ${scale.quantity} is too large to represent.`)];
  const step = Math.max(scale.getStep(estimate), (scale.convert(robust.conf_high ?? estimate) - scale.convert(estimate)) / 100);
  const createInterval = (name, low, high) => [
    createNode("dt", {}, `${formatPercent(confidence_level)} interval of ${name}`),
    createNode("dd", {}, formatRange(scale.convert(low), scale.convert(high), step)),
  ];
  return [
    createNode("p", { class: "figure" }, `${scale.quantity} = ${formatValue(scale.convert(estimate), step)}`),
    robust.pred_low !== null &&
      createNode(
        "dl",
        { class: "pairs" },
        ...createInterval("one reading", robust.pred_low, robust.pred_high),
        // With no terms the fit is the mean, whose one interval is on its card.
        ...(model.terms.length ? createInterval("the fit", robust.conf_low, robust.conf_high) : []),
      ),
    extrapolating && createNode("p", { class: "chip warn" }, "Extrapolating: outside the fitted rows"),
  ];
}

form.addEventListener("input", () => {
  Object.assign(state, { isEdited: true, requestId: state.requestId + 1 });
  patchChildren(output);
  output.ariaLive = "polite";
  clearTimeout(debounceTimer);
  debounceTimer = setTimeout(requestPrediction, DEBOUNCE_MS);
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  output.ariaLive = "polite";
  requestPrediction();
});
