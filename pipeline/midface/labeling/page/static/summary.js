// Replace the page with the `run` command, after the server has stopped.

import { createElement, formatCount, getElement } from "./dom.js";

export function showSummary(session, labelCount) {
  const unit = labelCount === 1 ? "label" : "labels";
  getElement("summary-title").textContent = `${formatCount(labelCount)} ${unit} saved for ${session.attribute}`;
  getElement("labels-path").textContent = session.labels_path;
  getElement("command").textContent = session.command;
  getElement("notes").replaceChildren(...session.notes.map((note) => createElement("p", {}, note)));
  getElement("next-step").hidden = !labelCount;
  getElement("workspace").hidden = true;
  getElement("summary").hidden = false;
  const copyButton = getElement("copy-command");
  copyButton.onclick = async () => {
    await navigator.clipboard.writeText(session.command);
    copyButton.textContent = "Copied";
  };
  copyButton.focus();
}
