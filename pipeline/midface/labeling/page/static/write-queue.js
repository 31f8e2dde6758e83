// Send label changes to the server in order, and keep each one until it is acknowledged.

import { callApi } from "./api.js";

export class WriteQueue {
  /** The Error of the last attempt, or null if it succeeded. */
  error = null;
  #writes = [];
  #activeFlush = null;
  #onChange;

  /** `onChange` is called after each attempt, with the server's status if it succeeded. */
  constructor(onChange) {
    this.#onChange = onChange;
  }

  /** The faces whose latest change is not on disk yet. */
  get unsavedFaces() {
    return new Set(this.#writes.flatMap((write) => write.faces));
  }

  /** Send the current `label` of each of `faces`. A label of undefined deletes the answer. */
  enqueue(faces) {
    const message = { added: [], removed: [] };
    for (const { image_id, face_index, label } of faces) {
      message[label === undefined ? "removed" : "added"].push({ image_id, face_index, label });
    }
    this.#writes.push({ faces, message });
    this.flush();
  }

  /** Send the queued writes. The promise resolves to whether all of them were acknowledged. */
  async flush() {
    while (this.#writes.length) {
      this.#activeFlush ??= this.#sendFirstWrite().finally(() => (this.#activeFlush = null));
      await this.#activeFlush;
      if (this.error) return false;
    }
    return true;
  }

  async #sendFirstWrite() {
    let status;
    try {
      status = await callApi("labels", this.#writes[0].message);
      this.#writes.shift();
      this.error = null;
    } catch (error) {
      this.error = error;
    }
    this.#onChange(status);
  }
}
