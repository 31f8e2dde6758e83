// Connect the keyboard and the mouse to the board, the views and the server.

import { createAnswerButton, createKeyHint, listAnswers } from "./answers.js";
import { callApi, TAB_ID } from "./api.js";
import { Board } from "./board.js";
import { createElement, formatCount, getElement } from "./dom.js";
import { Grid } from "./grid.js";
import { FullImageDialog } from "./full-image.js";
import { countLabels, Sidebar } from "./sidebar.js";
import { showSummary } from "./summary.js";
import { WriteQueue } from "./write-queue.js";

// The next batch is requested with this many faces left: late enough to learn from most of this
// batch, and early enough to arrive before it is needed.
const PREFETCH_REMAINING_COUNT = 4;
const POLL_INTERVAL_MS = 3000;
// Insights need a refit, so they wait for a pause in the answers, or for the next batch.
const INSIGHTS_DELAY_MS = 1200;

const session = await callApi("session");
const answers = listAnswers(session.classes);
const board = new Board();
const fullImageDialog = new FullImageDialog(session.all_faces);
const writeQueue = new WriteQueue((status) => (status ? updateCounts(status.counts) : render()));
const grid = new Grid(answers, {
  onAnswer: (face, answer) => applyAnswer([face], answer),
  onSelect: (index) => moveCursor(index - board.cursor),
  onShowFullImage: (face) => fullImageDialog.open(face),
});
const sidebar = new Sidebar(session, answers, {
  registerFace: (description) => board.registerFace(description),
  onShowFullImage: (face) => fullImageDialog.open(face),
});

let counts = [];
let selectsRemaining = false;
let isLoadingBatch = false;
let isExhausted = false;
let isFinished = false;
let requestError = null;
let insightsTimer;
const pace = { answerCount: 0, activeMs: 0, lastTime: null };

function render() {
  const { unsavedFaces } = writeQueue;
  const error = writeQueue.error ?? requestError;
  grid.render(board, { selectsRemaining, unsavedFaces });
  sidebar.renderTopHitLabels();
  getElement("grid").hidden = isExhausted && !board.batch.length;
  getElement("exhausted").hidden = !getElement("grid").hidden;
  getElement("undo").disabled = !board.canUndo;
  getElement("select-remaining").ariaPressed = String(selectsRemaining);
  getElement("workspace").classList.toggle("blocked", Boolean(writeQueue.error));
  const saveState = getElement("save-state");
  const unsavedText = writeQueue.error ? `${unsavedFaces.size} not saved` : "Saving";
  saveState.textContent = unsavedFaces.size ? unsavedText : "Saved";
  saveState.className = writeQueue.error ? "failed" : "";
  getElement("error").hidden = !error;
  getElement("error").textContent = error?.message ?? "";
}

function updateCounts(newCounts) {
  if (String(newCounts) !== String(counts)) {
    clearTimeout(insightsTimer);
    insightsTimer = setTimeout(() => sidebar.refreshInsights(), INSIGHTS_DELAY_MS);
  }
  counts = newCounts;
  sidebar.renderCounts(counts);
  render();
}

function updatePace(answerCount) {
  const maxPauseMs = 15_000;
  const minActiveMs = 10_000;
  const now = performance.now();
  pace.activeMs += Math.min(now - (pace.lastTime ?? now), maxPauseMs);
  pace.answerCount += answerCount;
  pace.lastTime = now;
  if (pace.activeMs < minActiveMs) return;
  getElement("pace").textContent = `${Math.round((60_000 * pace.answerCount) / pace.activeMs)} a minute`;
}

async function loadBatchIfNeeded() {
  const isDue = selectsRemaining || board.remainingFaces.length <= PREFETCH_REMAINING_COUNT;
  if (!isDue || board.hasNextBatch || isLoadingBatch) return;
  isLoadingBatch = true;
  try {
    if (!(await writeQueue.flush())) return;
    const { faces } = await callApi("batch", { tab_id: TAB_ID });
    requestError = null;
    isExhausted = !faces.length;
    if (isExhausted) return;
    board.addBatch(faces);
    clearTimeout(insightsTimer);
    sidebar.refreshInsights();
  } catch (error) {
    requestError = error;
  } finally {
    isLoadingBatch = false;
    render();
  }
}

function applyAnswer(faces, answer) {
  // After a failed write, further answers would only add to those that may be lost.
  if (!faces.length || writeQueue.error) return;
  board.setLabels(faces, answer.label);
  updatePace(faces.length);
  saveFaces(faces);
}

function undoLastAnswer() {
  if (board.canUndo && !writeQueue.error) saveFaces(board.undo());
}

function saveFaces(faces) {
  selectsRemaining = false;
  fullImageDialog.close();
  writeQueue.enqueue(faces);
  render();
  grid.scrollToCursor();
  loadBatchIfNeeded();
}

function answerSelection(answer) {
  // A face whose image is unreadable can be skipped with the others, but not labelled with them.
  const acceptsAnswer = (face) => face.image || answer.label === null;
  if (fullImageDialog.face) applyAnswer([fullImageDialog.face], answer);
  else if (selectsRemaining) applyAnswer(board.remainingFaces.filter(acceptsAnswer), answer);
  else if (board.currentFace) applyAnswer([board.currentFace], answer);
}

function moveCursor(offset) {
  selectsRemaining = false;
  board.moveCursor(offset);
  render();
  grid.scrollToCursor();
}

function toggleRemaining() {
  // Without faces on screen, the next answer would apply to a batch that nobody has seen.
  selectsRemaining = !selectsRemaining && board.remainingFaces.length > 0;
  render();
  loadBatchIfNeeded();
}

function toggleFullImage() {
  if (fullImageDialog.face) fullImageDialog.close();
  else if (board.currentFace) fullImageDialog.open(board.currentFace);
}

/** Retry failed requests, keep this tab's lease, and show the other tabs' answers. */
async function pollServer() {
  try {
    if (await writeQueue.flush()) {
      const previousCounts = counts;
      const status = await callApi("status", { tab_id: TAB_ID });
      requestError = null;
      // A write that was acknowledged meanwhile has newer counts.
      updateCounts(counts === previousCounts ? status.counts : counts);
      loadBatchIfNeeded();
    }
  } catch (error) {
    requestError = error;
    render();
  }
  setTimeout(() => isFinished || pollServer(), POLL_INTERVAL_MS);
}

async function finishSession() {
  if (!(await writeQueue.flush())) return;
  try {
    const status = await callApi("status", { tab_id: TAB_ID });
    await callApi("finish");
    isFinished = true;
    clearTimeout(insightsTimer);
    showSummary(session, countLabels(status.counts));
  } catch (error) {
    requestError = error;
    render();
  }
}

function findKeyAction(event) {
  const key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey) return key === "z" && !event.shiftKey ? undoLastAnswer : null;
  if (event.altKey) return null;
  const answer = answers.find(({ keys }) => keys.includes(key));
  if (answer) return () => answerSelection(answer);
  if (key === " ") return event.target instanceof HTMLButtonElement ? null : toggleFullImage;
  if (fullImageDialog.face) return null;
  return {
    a: toggleRemaining,
    u: undoLastAnswer,
    backspace: undoLastAnswer,
    escape: () => moveCursor(0),
    arrowleft: () => moveCursor(-1),
    arrowright: () => moveCursor(1),
    arrowup: () => moveCursor(-grid.columnCount),
    arrowdown: () => moveCursor(grid.columnCount),
    "?": () => getElement("help-dialog").showModal(),
  }[key];
}

function handleKey(event) {
  const action = isFinished || getElement("help-dialog").open ? null : findKeyAction(event);
  if (!action) return;
  event.preventDefault();
  // A key that is held down must not label faces.
  if (!event.repeat || event.key.startsWith("Arrow")) action();
}

function renderSession() {
  document.title = `${session.attribute} · midface label`;
  getElement("attribute").textContent = session.attribute;
  getElement("dataset").textContent = `${session.dataset} · ${formatCount(session.face_count)} faces`;
  getElement("save-state").title = session.labels_path;
  for (const id of ["answers", "full-image-answers"]) {
    const buttons = answers.map((answer) => {
      const name = createElement("bdi", {}, answer.name);
      return createAnswerButton(answer, () => answerSelection(answer), name, createKeyHint(answer));
    });
    getElement(id).append(...buttons);
  }
  getElement("answer-keys").append(...answers.slice(0, -1).map(createKeyHint));
}

function addEventListeners() {
  getElement("undo").onclick = undoLastAnswer;
  getElement("select-remaining").onclick = toggleRemaining;
  getElement("show-full-image").onclick = toggleFullImage;
  getElement("show-help").onclick = () => getElement("help-dialog").showModal();
  getElement("finish").onclick = finishSession;
  addEventListener("keydown", handleKey);
  // A clicked button does not take the focus, so that Space still shows the photo.
  addEventListener("mousedown", (event) => event.target.closest?.("button") && event.preventDefault());
  addEventListener("beforeunload", (event) => writeQueue.unsavedFaces.size && event.preventDefault());
  addEventListener("pagehide", () => {
    if (!isFinished) callApi("release", { tab_id: TAB_ID }, { keepalive: true }).catch(() => {});
  });
}

renderSession();
addEventListeners();
render();
pollServer();
