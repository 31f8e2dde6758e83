// Show the full image of a face in a dialog.

import { callApi } from "./api.js";
import { getElement } from "./dom.js";

export class FullImageDialog {
  #dialog = getElement("full-image-dialog");
  #face = null;
  #showsFaceIndex;

  constructor(showsFaceIndex) {
    this.#showsFaceIndex = showsFaceIndex;
  }

  /** The face on display, or null if the dialog is closed. */
  get face() {
    return this.#dialog.open ? this.#face : null;
  }

  async open(face) {
    const { image_id, face_index } = face;
    const [frame, image, name] = ["full-image-frame", "full-image", "full-image-name"].map(getElement);
    this.#face = face;
    frame.hidden = true;
    name.textContent = this.#showsFaceIndex ? `${image_id} #${face_index}` : image_id;
    if (!this.#dialog.open) this.#dialog.showModal();
    this.#dialog.focus();
    try {
      const fullImage = await callApi("full-image", { image_id, face_index });
      if (face !== this.face) return;
      image.src = fullImage.image;
      await image.decode();
      frame.style.setProperty("--aspect", image.naturalWidth / image.naturalHeight);
      frame.style.setProperty("--natural-width", `${image.naturalWidth}px`);
      drawBox(fullImage.box);
      frame.hidden = false;
    } catch (error) {
      if (face === this.face) name.textContent = error.message;
    }
  }

  close() {
    this.#dialog.close();
  }
}

/** `box` is null, or (left, top, right, bottom) as fractions of the image's sides. */
function drawBox(box) {
  const element = getElement("full-image-box");
  element.hidden = !box;
  if (!box) return;
  const [left, top, right, bottom] = box;
  element.style.inset = [top, 1 - right, 1 - bottom, left].map((side) => `${100 * side}%`).join(" ");
}
