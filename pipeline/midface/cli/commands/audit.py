"""`midface audit`: rank a store's labels by how likely each is to be wrong."""

from contextlib import nullcontext
from typing import Annotated

from cyclopts import Parameter

from midface.cli.options import (
    File,
    Integer,
    NormalizedName,
    NormalizedNames,
    StoreArgument,
    TableOutputOption,
    VerboseFlag,
)
from midface.errors import InputError
from midface.execution.imports import freeze_new_objects
from midface.io.console import print_line

_PRINTED_ROW_COUNT = 20
_DRAWN_ROW_COUNT = 49


def audit_labels(
    store_path: StoreArgument,
    /,
    *,
    attribute: NormalizedNames = None,
    dataset: NormalizedName = None,
    top: Integer = None,
    out: TableOutputOption = None,
    contact_sheet: Annotated[File, Parameter(name="--sheet")] = None,
    verbose: VerboseFlag = False,
) -> None:
    """List the labels that are most likely to be wrong.

    Args:
        attribute: Only this attribute. May be repeated.
        dataset: The dataset to audit, if several have labels.
        top: The number of labels to list. Default: all in --out, 49 in --sheet, and 20 printed.
        contact_sheet: Also draw the top suspects to this .jpg or .png file.
    """
    from midface.api.output_guard import check_output
    from midface.cli.display.suspects import format_captions, print_suspect_counts, print_suspects
    from midface.cli.output_files import get_sheet_format, open_table_writer, write_contact_sheet
    from midface.io.locations import Location
    from midface.query.store import Store
    from midface.report.contact_sheet import draw_face_grid

    if top is not None and top < 1:
        raise InputError(f"--top must be at least 1, got {top}.")
    image_format = get_sheet_format(contact_sheet, top or _DRAWN_ROW_COUNT)
    store = Store(store_path)
    output_file = None if out is None else Location.from_user_path(out)
    image_file = Location.from_user_path(contact_sheet) if contact_sheet else None
    for file in filter(None, [output_file, image_file]):
        check_output(file, store=store.location)
    with open_table_writer(output_file) if output_file else nullcontext() as write_rows:
        with freeze_new_objects():
            from midface.api.audit import audit, select_dataset

        dataset = select_dataset(store.manifest, dataset)
        ranking = audit(store, attribute, dataset=dataset)
        if write_rows:
            write_rows(ranking.head(top or ranking.height).to_arrow())
        else:
            print_suspects(ranking.head(top or _PRINTED_ROW_COUNT))
    print_suspect_counts(ranking)
    if output_file:
        print_line(f"Ranked labels: {output_file}")
    if image_file and image_format:
        import polars as pl

        suspects = ranking.head(top or _DRAWN_ROW_COUNT).with_columns(dataset=pl.lit(dataset))
        image = draw_face_grid(store, suspects, format_captions(suspects))
        write_contact_sheet(image_file, image, image_format)
