"""`midface search`: rank a store's faces."""

from contextlib import nullcontext
from typing import Annotated

from cyclopts import Parameter

from midface.cli.options import (
    File,
    ModelOption,
    Names,
    NormalizedName,
    NormalizedNames,
    StoreArgument,
    TableOutputOption,
    VerboseFlag,
)
from midface.io.console import print_line


def search_faces(
    store_path: StoreArgument,
    /,
    *,
    present: Annotated[NormalizedNames, Parameter(name="--with", consume_multiple=1)] = None,
    absent: Annotated[NormalizedNames, Parameter(name="--without", consume_multiple=1)] = None,
    like: Annotated[str | None, Parameter(metavar="IMAGE")] = None,
    layer: str | None = None,
    backbone: NormalizedName = None,
    dataset: NormalizedNames = None,
    split: Names = None,
    model: ModelOption = None,
    top: Annotated[int, Parameter(metavar="N", show_default=True)] = 20,
    out: TableOutputOption = None,
    contact_sheet: Annotated[File, Parameter(name="--sheet")] = None,
    verbose: VerboseFlag = False,
) -> None:
    """Rank faces by attributes, or by similarity to an image.

    Args:
        present: One or more conditions that a face should satisfy: Smiling, hair=blond, 'age>=40'.
        absent: One or more conditions that a face should not satisfy.
        like: An image file, a stored image's id, or ID#FACE_INDEX. The conditions then filter.
        layer: The layer in which similarity is measured. Default: the deepest.
        backbone: The layer's backbone, if several have that layer.
        dataset: Only this dataset. May be repeated.
        split: Only this split. May be repeated.
        top: The number of hits.
        contact_sheet: Also draw the hits to this .jpg or .png file.
    """
    from midface.api.output_guard import check_output
    from midface.api.search import search
    from midface.cli.display.predictions import print_hits
    from midface.cli.output_files import get_sheet_format, open_table_writer, write_contact_sheet
    from midface.io.locations import Location
    from midface.query.store import Store
    from midface.report.contact_sheet import draw_contact_sheet

    image_format = get_sheet_format(contact_sheet, top)
    store = Store(store_path)
    output_file = None if out is None else Location.from_user_path(out)
    image_file = Location.from_user_path(contact_sheet) if contact_sheet else None
    for file in filter(None, [output_file, image_file]):
        check_output(file, store=store.location, inputs=[like])
    with open_table_writer(output_file) if output_file else nullcontext(print_hits) as write_rows:
        hits = search(
            store,
            wanted=present or [],
            unwanted=absent or [],
            like=like,
            layer=layer,
            backbone=backbone,
            dataset=dataset,
            split=split,
            model=model,
            top=top,
        )
        write_rows(hits.to_arrow())
    if output_file:
        print_line(f"Hits: {output_file}")
    if image_file and image_format and hits.height:
        write_contact_sheet(image_file, draw_contact_sheet(store, hits), image_format)
