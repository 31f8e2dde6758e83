"""`midface label`: label a store's faces in a browser."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from midface.cli.options import NormalizedName, StoreArgument, VariadicNames, VerboseFlag
from midface.cli.parsing import convert_names
from midface.io.console import create_console, print_line

if TYPE_CHECKING:
    from midface.query.store import Store


def label_faces(
    store_path: StoreArgument,
    /,
    *,
    attribute: Annotated[str, Parameter(metavar="NAME", converter=convert_names)],
    out: Annotated[str, Parameter(metavar="FILE")],
    classes: VariadicNames = None,
    like: Annotated[list[str] | None, Parameter(metavar="IMAGE_ID", consume_multiple=1)] = None,
    dataset: NormalizedName = None,
    port: Annotated[int, Parameter(metavar="N")] = 0,
    verbose: VerboseFlag = False,
) -> None:
    """Teach a new attribute by labelling suggested faces on a local web page.

    Args:
        attribute: The attribute to label, which is a column of the label file.
        out: The CSV file that each label is saved to. If it exists, labelling resumes.
        classes: The classes of a categorical attribute. Default: the file's, else yes and no.
        like: One or more stored faces to start from, each an image's id or ID#FACE_INDEX.
        dataset: The dataset to label, if the store has several.
        port: The port on 127.0.0.1. Default: any free one.
    """
    from midface.labeling.page.controller import PageController
    from midface.labeling.page.server import PageServer, open_listener
    from midface.labeling.session import LabelingSession
    from midface.query.store import Store

    store = Store(store_path)
    _check_labels_path(out, store)
    with open_listener(port) as listener:
        with create_console(stderr=True).status("Reading the features"):
            session = LabelingSession(
                store, attribute, labels_path=out, dataset=dataset, classes=classes
            )
            controller = PageController(session, like or ())
        server = PageServer(controller, listener)
        for note in controller.run_command.notes:
            print_line(f"Note: {note}")
        with suppress(KeyboardInterrupt):
            print_line(f"Label {attribute!r} on {session.face_count:,} faces at {server.url}")
            print_line("To stop, choose Finish on the page, or press Ctrl-C.")
            server.run()
    label_count = session.get_labels()["label"].count()
    if not label_count:
        print_line("No face was labelled.")
        return
    print_line(f"Labels: {label_count:,} in {session.labels_path}")
    for note in controller.run_command.notes:
        print_line(f"Note: {note}")
    print_line("To fit the attribute and tag every face, run:")
    print_line(f"  {controller.run_command.text}")


def _check_labels_path(path: str, store: "Store") -> None:
    """Raise InputError if `path` is a file of a store, or any of its inputs but a label file."""
    from midface.api.output_guard import check_output, is_same_file
    from midface.io.locations import Location
    from midface.query.store import read_recorded_job

    file = Location.from_user_path(path)
    job = read_recorded_job(store.location) or store.manifest.job
    label_files = [Location(dataset.labels) for dataset in job.datasets.values() if dataset.labels]
    if not any(is_same_file(label_file, file) for label_file in label_files):
        check_output(file, store=store.location)
