// The answers that a face can get, with their keys and colours.

import { createElement } from "./dom.js";

const CLASS_KEYS = "1234567890";
const CLASS_HUES = [255, 55, 155, 330, 200, 95, 20, 295];

/** Return the answers in the order of the server's counts. `classes` is null for yes/no. */
export function listAnswers(classes) {
  const answers = classes?.map((name, index) => ({
    label: name,
    name,
    keys: index < CLASS_KEYS.length ? [CLASS_KEYS[index]] : [],
    colour: `oklch(0.53 0.13 ${CLASS_HUES[index % CLASS_HUES.length]})`,
  })) ?? [
    { label: true, name: "Yes", keys: ["y", "1"], colour: "var(--yes)" },
    { label: false, name: "No", keys: ["n", "2"], colour: "var(--no)" },
  ];
  return [...answers, { label: null, name: "Skip", keys: ["s"], colour: "var(--skip)" }];
}

/** Set the `--answer` colour of `element`, and return it. */
export function applyAnswerColour(element, answer) {
  element.style.setProperty("--answer", answer?.colour ?? null);
  return element;
}

export function createKeyHint(answer) {
  return answer.keys.length ? createElement("kbd", {}, answer.keys[0].toUpperCase()) : "";
}

export function createAnswerButton(answer, onclick, ...children) {
  const properties = { type: "button", title: answer.name, ariaLabel: answer.name, onclick };
  return applyAnswerColour(createElement("button", properties, ...children), answer);
}
