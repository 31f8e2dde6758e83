// The state of one tab: its batches, cursor and undo history. It does not touch the DOM.

export class Board {
  /** The index of the selected face in `batch`. */
  cursor = 0;
  #batches = [];
  #batchIndex = 0;
  #history = [];
  #facesByKey = new Map();

  /** The faces on screen. It is empty while the next batch is loading. */
  get batch() {
    return this.#batches[this.#batchIndex] ?? [];
  }

  get currentFace() {
    return this.batch[this.cursor];
  }

  /** The faces on screen that have no answer. */
  get remainingFaces() {
    return this.batch.filter(isUnanswered);
  }

  get hasNextBatch() {
    return this.#batchIndex + 1 < this.#batches.length;
  }

  get canUndo() {
    return this.#history.length > 0;
  }

  /**
   * Return this tab's one object for the face that the server `described`, which the grid and the
   * top hits share. Its `label` is a Boolean, a class, null for a skip, or undefined.
   */
  registerFace({ image_id, face_index, label }) {
    const key = `${face_index}:${image_id}`;
    if (!this.#facesByKey.has(key)) this.#facesByKey.set(key, { image_id, face_index });
    const face = this.#facesByKey.get(key);
    // The response may be older than this tab's last change of the face.
    if (!face.isEdited) face.label = label;
    return face;
  }

  addBatch(descriptions) {
    this.#batches.push(
      descriptions.map((row) => Object.assign(this.registerFace(row), { image: row.image })),
    );
    // A prefetched batch must not move the cursor, which may be on an answer to be changed.
    if (this.batch === this.#batches.at(-1)) this.#moveToUnansweredFace();
  }

  moveCursor(offset) {
    if (this.batch[this.cursor + offset]) this.cursor += offset;
  }

  /** Give `label` to all of `faces`, as one step of the undo history. */
  setLabels(faces, label) {
    const previousLabels = new Map(faces.map((face) => [face, face.label]));
    const cursor = faces.length === 1 ? this.batch.indexOf(faces[0]) : this.cursor;
    const position = cursor < 0 ? null : { batchIndex: this.#batchIndex, cursor };
    this.#history.push({ previousLabels, position });
    for (const face of faces) Object.assign(face, { label, isEdited: true });
    if (position) {
      this.cursor = cursor;
      this.#moveToUnansweredFace();
    }
  }

  /** Revert the last `setLabels`, and return its faces. */
  undo() {
    const { previousLabels, position } = this.#history.pop();
    for (const [face, label] of previousLabels) face.label = label;
    if (position) {
      this.#batchIndex = position.batchIndex;
      this.cursor = position.cursor;
    }
    return [...previousLabels.keys()];
  }

  #moveToUnansweredFace() {
    while (this.#batchIndex < this.#batches.length && !this.remainingFaces.length) {
      this.#batchIndex += 1;
      this.cursor = 0;
    }
    const nextIndex = this.batch.findIndex((face, index) => index >= this.cursor && isUnanswered(face));
    this.cursor = Math.max(0, nextIndex < 0 ? this.batch.findIndex(isUnanswered) : nextIndex);
  }
}

function isUnanswered(face) {
  return face.label === undefined;
}
