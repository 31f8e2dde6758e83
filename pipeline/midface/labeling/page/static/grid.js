// Draw the batch of faces.

import { applyAnswerColour, createAnswerButton } from "./answers.js";
import { createElement, getElement } from "./dom.js";

const PLACEHOLDER_COUNT = 12;
// A card has room for this many named buttons, or for this many that show only their keys.
const MAX_NAMED_BUTTON_COUNT = 3;
const MAX_BUTTON_COUNT = 7;

export class Grid {
  #element = getElement("grid");
  #answers;
  #handlers;
  #batch = null;

  /** `handlers` has `onAnswer(face, answer)`, `onSelect(index)` and `onShowFullImage(face)`. */
  constructor(answers, handlers) {
    this.#answers = answers;
    this.#handlers = handlers;
  }

  get columnCount() {
    return getComputedStyle(this.#element).gridTemplateColumns.split(" ").length;
  }

  render(board, { selectsRemaining, unsavedFaces }) {
    if (!board.batch.length) {
      this.#renderPlaceholders();
      return;
    }
    if (board.batch !== this.#batch) {
      this.#batch = board.batch;
      this.#element.ariaBusy = "false";
      this.#element.replaceChildren(...board.batch.map((face, index) => this.#createCard(face, index)));
    }
    board.batch.forEach((face, index) => {
      const card = this.#element.children[index];
      const answer = this.#answers.find(({ label }) => label === face.label);
      applyAnswerColour(card, answer);
      card.ariaCurrent = String(index === board.cursor);
      card.classList.toggle("selected", selectsRemaining ? !answer : index === board.cursor);
      card.classList.toggle("answered", Boolean(answer));
      card.classList.toggle("unsaved", unsavedFaces.has(face));
      card.querySelector(".badge").textContent = answer?.name ?? "";
    });
  }

  scrollToCursor() {
    this.#element.querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
  }

  #renderPlaceholders() {
    if (this.#element.ariaBusy === "true") return;
    this.#batch = null;
    this.#element.ariaBusy = "true";
    this.#element.replaceChildren(
      ...Array.from({ length: PLACEHOLDER_COUNT }, () => createElement("li", { className: "placeholder" })),
    );
  }

  #createCard(face, index) {
    const { onAnswer, onSelect, onShowFullImage } = this.#handlers;
    const image = face.image
      ? createElement("img", { src: face.image, alt: face.image_id, decoding: "sync", draggable: false })
      : createElement("p", { className: "muted" }, `Cannot read ${face.image_id}`);
    image.onclick = () => onSelect(index);
    image.ondblclick = () => onShowFullImage(face);
    const hasNames = this.#answers.length <= MAX_NAMED_BUTTON_COUNT;
    const buttons = (this.#answers.length > MAX_BUTTON_COUNT ? [] : this.#answers).map((answer) => {
      const text = hasNames ? answer.name : answer.keys[0].toUpperCase();
      // The second click of a double click could land on the next batch.
      const onclick = (event) => event.detail < 2 && onAnswer(face, answer);
      return Object.assign(createAnswerButton(answer, onclick, text), { tabIndex: -1 });
    });
    const card = createElement(
      "li",
      { className: "card" },
      image,
      createElement("span", { className: "badge" }),
      createElement("button", { className: "zoom", tabIndex: -1, onclick: () => onShowFullImage(face) }, "Photo"),
      createElement("div", { className: "card-answers" }, ...buttons),
    );
    Object.assign(card.dataset, { imageId: face.image_id, faceIndex: face.face_index });
    return card;
  }
}
