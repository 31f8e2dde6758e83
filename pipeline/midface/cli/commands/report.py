"""`midface report`: write a store's HTML report."""

from midface.cli.options import File, NormalizedNames, StoreArgument, VerboseFlag
from midface.io.console import print_line


def write_report(
    store_path: StoreArgument,
    /,
    *,
    out: File = None,
    faces: bool = False,
    subgroup: NormalizedNames = None,
    verbose: VerboseFlag = False,
) -> None:
    """Write the report again, optionally with face images.

    Args:
        out: Default: report.html, or report-faces.html, in the store.
        faces: Add aligned crops and likely label mistakes.
        subgroup: Break the scores down by this attribute, of any kind. May be repeated.
    """
    from midface.api.output_guard import check_output, is_same_file
    from midface.io.locations import Location
    from midface.io.outputs import write_output_file
    from midface.query.store import Store
    from midface.report.page import render_report
    from midface.report.rendering import check_html_name
    from midface.report.sections import check_subgroups
    from midface.store import layout

    store = Store(store_path)
    manifest = store.manifest
    check_subgroups(manifest, subgroup or ())
    # Users distribute the report that a run writes, so by default images go in a separate file.
    default_file = store.location / (layout.REPORT_WITH_FACES if faces else layout.REPORT)
    output_file = default_file if out is None else Location.from_user_path(out)
    check_html_name(output_file)
    if not is_same_file(output_file, store.location / layout.REPORT):  # That is an earlier output.
        check_output(output_file, store=store.location)
    html = render_report(store.location, manifest, subgroups=subgroup, faces=faces)
    write_output_file(output_file, html.encode())
    print_line(f"{'Report, with images' if faces else 'Report'}: {output_file}")
