// Draw the label counts, the quality estimate and the top hits.

import { applyAnswerColour } from "./answers.js";
import { callApi } from "./api.js";
import { createLineChart } from "./charts.js";
import { createElement, formatCount, formatPercent, getElement } from "./dom.js";

export class Sidebar {
  #session;
  #answers;
  #handlers;
  #className;
  #topHits = [];
  #isRefreshing = false;
  #isStale = false;

  /** `handlers` has `registerFace(description)` and `onShowFullImage(face)`. */
  constructor(session, answers, handlers) {
    this.#session = session;
    this.#answers = answers;
    this.#handlers = handlers;
    this.#className = session.classes?.[0] ?? null;
    this.#renderClassPicker();
  }

  /** `counts` has a number for each answer. */
  renderCounts(counts) {
    const labelCount = countLabels(counts);
    getElement("label-count").textContent = formatCount(labelCount);
    getElement("label-unit").textContent = labelCount === 1 ? "label" : "labels";
    const segments = [];
    const items = [];
    this.#answers.forEach((answer, index) => {
      const segment = applyAnswerColour(createElement("span"), answer);
      segment.style.flexGrow = counts[index];
      if (counts[index]) segments.push(segment);
      const count = createElement("b", {}, formatCount(counts[index]));
      items.push(applyAnswerColour(createElement("li", {}, createElement("bdi", {}, answer.name), " ", count), answer));
    });
    getElement("count-bar").replaceChildren(...segments);
    getElement("counts").replaceChildren(...items);
  }

  /** Fetch and draw the estimate and the top hits. Calls during a request share one more. */
  async refreshInsights() {
    this.#isStale = true;
    if (this.#isRefreshing) return;
    this.#isRefreshing = true;
    try {
      while (this.#isStale) {
        this.#isStale = false;
        const insights = await callApi("insights", { class_name: this.#className });
        this.#renderEstimate(insights);
        this.#renderTopHits(insights.top_hits);
      }
    } catch (error) {
      this.#showPlaceholder(error.message);
    } finally {
      this.#isRefreshing = false;
    }
  }

  renderTopHitLabels() {
    for (const { face, button } of this.#topHits) {
      const answer = this.#answers.find(({ label }) => label === face.label);
      applyAnswerColour(button, answer).querySelector(".badge").textContent = answer?.name ?? "";
    }
  }

  #renderClassPicker() {
    const buttons = (this.#session.classes ?? []).map((name) => {
      const onclick = () => {
        this.#className = name;
        for (const other of buttons) other.ariaPressed = String(other === button);
        this.refreshInsights();
      };
      const ariaPressed = String(name === this.#className);
      const button = createElement("button", { type: "button", ariaPressed, onclick }, name);
      return button;
    });
    getElement("class-picker").replaceChildren(...buttons);
  }

  #showPlaceholder(text) {
    getElement("estimate-placeholder").textContent = text;
    getElement("estimate-placeholder").hidden = !text;
    getElement("estimate").hidden = Boolean(text);
  }

  #renderEstimate({ has_model, estimate, learning_curve }) {
    getElement("class-picker").hidden = !(has_model && this.#session.classes);
    if (!has_model) {
      const answers = this.#session.classes ? "two different classes" : "one yes and one no";
      this.#showPlaceholder(
        "Answer for the outlined face with the keys below the grid. " +
          `The model starts to learn once it has ${answers}.`,
      );
      return;
    }
    if (!estimate) {
      this.#showPlaceholder(
        "The model is learning. Some faces in each batch are drawn at random to measure it, " +
          "and the estimate appears when enough of them have answers.",
      );
      return;
    }
    this.#showPlaceholder("");
    getElement("precision").replaceChildren(...createMetric("Precision", estimate.precision));
    getElement("recall").replaceChildren(...createMetric("Recall", estimate.recall));
    getElement("precision-curve").replaceChildren(
      createLineChart({
        title: "Precision by recall",
        points: estimate.curve,
        marker: [estimate.recall[0], estimate.precision[0]],
        maxX: 1,
        formatX: formatPercent,
      }),
    );
    getElement("learning-curve").replaceChildren(
      createLineChart({
        title: "Average precision by number of labels",
        points: learning_curve,
        marker: learning_curve.at(-1),
        maxX: learning_curve.at(-1)?.[0],
        formatX: formatCount,
      }),
    );
    const [, low, high] = estimate.prevalence.map(formatPercent);
    getElement("estimate-details").textContent =
      `At threshold ${estimate.threshold.toFixed(2)}, from ${formatCount(estimate.sample_count)} ` +
      `sampled faces (${formatCount(estimate.positive_count)} positive). ` +
      `Between ${low} and ${high} of all faces are positive.`;
  }

  #renderTopHits(hits) {
    const { registerFace, onShowFullImage } = this.#handlers;
    this.#topHits = hits.map((hit) => {
      const face = registerFace(hit);
      const title = `${hit.image_id}: probability ${hit.probability.toFixed(2)}`;
      const button = createElement(
        "button",
        { type: "button", title, onclick: () => onShowFullImage(face) },
        hit.image ? createElement("img", { src: hit.image, alt: hit.image_id, decoding: "sync" }) : "",
        createElement("span", { className: "badge" }),
      );
      return { face, button };
    });
    getElement("top-hits-section").hidden = !hits.length;
    getElement("top-hits").replaceChildren(...this.#topHits.map(({ button }) => button));
    this.renderTopHitLabels();
  }
}

/** Return the sum of `counts` without the skips, which are last. */
export function countLabels(counts) {
  return counts.slice(0, -1).reduce((sum, count) => sum + count, 0);
}

function createMetric(name, [value, low, high]) {
  const bar = createElement("div", { className: "interval" });
  for (const [property, fraction] of Object.entries({ value, low, high })) {
    bar.style.setProperty(`--${property}`, `${100 * fraction}%`);
  }
  return [
    createElement("div", { className: "muted" }, name),
    createElement("b", { className: "metric" }, formatPercent(value)),
    createElement("span", { className: "muted" }, ` ${Math.round(100 * low)}–${formatPercent(high)}`),
    bar,
  ];
}
