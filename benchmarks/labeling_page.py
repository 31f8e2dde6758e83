"""Time `midface label` in Chromium, with a store's true labels answering by keyboard.

    python benchmarks/labeling_page.py runs/celeba --attribute Wearing_Hat

The store needs one dataset, with labels of the attribute. It is only read.
"""

import argparse
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from machine import MIDFACE
from playwright.sync_api import Page, sync_playwright

import midface

BROWSER_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
# Records the milliseconds from the last key to each new batch, and each write's round trip.
OBSERVER_SCRIPT = """() => {
  window.timings = { batch: [], write: [] };
  let keyTime;
  addEventListener("keydown", (event) => (keyTime = event.timeStamp), { capture: true });
  const grid = document.getElementById("grid");
  new MutationObserver(() => {
    if (grid.querySelector(".card")) timings.batch.push(performance.now() - keyTime);
  }).observe(grid, { childList: true });
  new PerformanceObserver((list) => {
    const writes = list.getEntries().filter((entry) => entry.name.includes("api/labels"));
    timings.write.push(...writes.map((entry) => entry.duration));
  }).observe({ type: "resource" });
}"""


def answer_batches(page: Page, labels: dict[str, bool], batch_count: int, delay_ms: int) -> None:
    """Answer `batch_count` batches, with `delay_ms` before each key."""
    cards = page.locator(".card")
    for _ in range(batch_count):
        for image_id in cards.evaluate_all("cards => cards.map((card) => card.dataset.imageId)"):
            page.wait_for_timeout(delay_ms)
            page.keyboard.press({True: "y", False: "n", None: "s"}[labels.get(image_id)])
        cards.first.wait_for()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    parser.add_argument("--attribute", default="Wearing_Hat")
    parser.add_argument("--batches", type=int, default=20)
    parser.add_argument("--delay-ms", type=int, default=300, help="The time for each answer.")
    arguments = parser.parse_args()
    rows = midface.open(arguments.store).labels().select("image_id", arguments.attribute).collect()
    with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=BROWSER_ARGUMENTS
        )
        page = browser.new_page()
        flags = ["--attribute", arguments.attribute, "--out", Path(directory) / "labels.csv"]
        start_time = time.perf_counter()
        command = [*MIDFACE, "label", arguments.store, *flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                matches = (re.search(r"http://\S+", line) for line in server.stdout)
                page.goto(next(filter(None, matches))[0])
                page.locator(".card").first.wait_for()
                print(f"Command to first batch: {time.perf_counter() - start_time:.1f} s")
                page.evaluate(OBSERVER_SCRIPT)
                answer_batches(page, dict(rows.rows()), arguments.batches, arguments.delay_ms)
                timings = page.evaluate("timings")
            finally:
                server.terminate()
                server.communicate()
    for name, title in (
        ("write", "Answer to acknowledgement"),
        ("batch", "Last key to next batch"),
    ):
        median, high, maximum = np.percentile(timings[name], [50, 95, 100])
        print(f"{title}: median {median:.0f} ms, 95% {high:.0f} ms, maximum {maximum:.0f} ms")


if __name__ == "__main__":
    main()
