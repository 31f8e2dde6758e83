from itertools import count

import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from midface.errors import InputError
from tests.annotations.frames import get_column_by_image, get_signs_by_image, list_signs

EXPECTED_LABELS = {"001.jpg": [1, -1], "002.jpg": [-1, 1], "003.jpg": None}
SPARSE_LABELS = "image,Hat,age\n001.jpg,,31\n002.jpg,1,45\n009.jpg,0,1\n"


@pytest.mark.parametrize(
    "labels",
    [
        "2\r\nHat Smile \r\n001.jpg  1 -1\r\n002.jpg -1  1\r\n",
        "image_id,Hat,Smile\n002.jpg,0,1\n001.jpg,1,0",
        "\ufeffMy labels;;\r\r File ; Hat;Smile;\r001.JPG; Yes ;no;\r;;;\r.\\002.jpg;FALSE;1,0;\r",
        "image\tHat\tSmile\n1\t1.00E+00\t0.0\n  \n2\t0\t1\n",
        ',image,Hat,note,Smile\n0,001.jpg,1,"a, b",0\n1,002.jpg,0,,1\n2,002.jpg,0,c,1\n',
        pl.DataFrame({"Hat": [True, False], "path": ["001.jpg", "002.jpg"], "Smile": [0.0, 1.0]}),
        "image\tHat\tSmile\r\n1.0\t1\t0\r\n002.png\t0\t1\r\n".encode("utf-16"),
        "image,Hat,Smile\nimages\\001.jpg,1,0\n./images/002.jpg,0,1\n",
        'Labels, March\n"Of us, by us",,\n"image", "Hat", "Smile"\n001.jpg, 1, 0\n002.jpg,0,1\n',
        'Our labels of last March\n"Hat" "Smile"\n001.jpg 1,0 0,0\n002.jpg 0,0 1,0\n',
        "File_Name Hat Smile\n001.jpg 1 0\n002.jpg 0 1\n",
        "image\u200b,\u00a0Hat,Smi\u00adle\n001.jpg\u200e,\uff11,\u20131\n0\u200b02.jpg,n\u200bo,1\ufeff\n",
        '{"image": "001.jpg", "Hat": true, "Smile": 0}\n\n{"Smile": 1.0, "Hat": "no", "image": 2}',
        '[\n {"image": "001.jpg", "Hat": 1, "Smile": 0},\n {"image": "002", "Hat": 0, "Smile": 1}]',
        "No,Photo,Hat,Smile\n3,1,1,0\n4,2,0,1\n",
        "image_id,source,file_name,Hat,Smile\n2,003.jpg,001.jpg,1,0\n7,001.jpg,002.jpg,0,1\n",
        pl.DataFrame(
            {
                "Hat": [1, 0],
                "Smile": [0, 1],
                "at": [[1], [2]],
                "__index_level_0__": ["001.jpg", "002.jpg"],
            }
        ),
    ],
    ids=count(),
)
def test_every_label_file_format_gives_the_same_labels(build_dataset, labels):
    dataset = build_dataset(labels)
    assert dataset.attributes == ["Hat", "Smile"]
    assert get_signs_by_image(dataset) == EXPECTED_LABELS
    assert get_column_by_image(dataset, "split")["003.jpg"] == "none"


def test_empty_cell_is_unknown_and_missing_row_is_null(build_dataset):
    actual = get_signs_by_image(build_dataset(SPARSE_LABELS))
    assert actual == {"001.jpg": [0], "002.jpg": [1], "003.jpg": None}


@pytest.mark.parametrize(
    "expected",
    ["1 of 3 label rows name images not in the directory", "'age'", "1 images have no label row"],
)
def test_notes_report_ignored_rows_and_columns(build_dataset, expected):
    assert expected in "\n".join(build_dataset(SPARSE_LABELS).notes)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (
            "image,Hat\n\n001.jpg,1\n002.jpg,maybe\n",
            "row 4, column 'Hat': 'maybe' is not yes or no",
        ),
        ("image,Hat\n001.jpg,0\n002.jpg,-1\n", "both 0 and -1"),
        ("image,Hat\n001.jpg,1\n001.jpg,0\n", "row 3: '001.jpg' differs from its row 2"),
        ("image,A,B\n001.jpg,1,\n001.jpg,1,\n001.jpg,1,0\n", "row 4: .* from its row 2"),
        ("image,Hat,Smile\n001.jpg,1,1\n002.jpg,1\n", "row 3: 2 cells"),
        ("2\nHat Smile\n001.jpg 1 1\n002.jpg 1\n", "row 4: 2 cells"),
        ("2\nSmiling Male Wearing Hat\n001.jpg 1 -1 1\n002.jpg 1 1 1", "4 names for 3 columns"),
        ("No Beard Male\n001 1 -1\n002 1 1\n", "3 names for 2 columns"),
        ("Big Nose Wearing\u00a0Hat\n001.jpg 1 -1\n", "row 1: .* 4 names for 2 columns"),
        ("image,A Hat,A\u00a0Hat\n001.jpg,1,1\n", "'A Hat' is used twice"),
        ('{"image": "001.jpg", "Hat": 1}\n{"image": "002.jpg", "Hat"', "not valid JSON .*line 2"),
        ('{"image": ["001.jpg"], "Hat": [1]}', "row 1: .* not one image's record"),
        ('# Labels\n{"image": "001.jpg", "Hat": 1}', "not valid JSON .*line 1"),
        ("image,Status\n001.jpg,1\n", "'Status' is reserved"),
        ("image,Hat,hat\n001.jpg,1,1\n", "'hat' is used twice"),
        ("image,Hat\n,1\n", "no image is named"),
        ("image,Hat\n1.jpg,1\n", "names none of the images"),
        ("image,Hat\ntest/images/001.jpg,1\n", "names none of the images"),
        (",id,Hat\n0,1,1\n1,2,0\n2,3,0\n", "columns 1 and 2 could both name the images"),
        ('image,Hat,note\n001.jpg,1,"soft\n002.jpg,0,\n', "row 2, .* a quote opens here"),
        ("Hat,Smile,\n001.jpg,1,0\n", "insert 'image' before it"),
        ("image,Hat\n009.jpg,1\n", "names none of the images"),
        ("image,Hat\n002.jpg,0\na/../../001.jpg,1\n", "row 3, .* is outside the image directory"),
        ("image,Hat\n002.jpg,0\n/etc/001.jpg,1\n", "row 3, .* is outside the image directory"),
        ("image,split,Hat\n001.jpg,train,1\n001.jpg,test,1\n", "row 2 in its split"),
        ("image,age\n001.jpg,31\n", "no yes/no column"),
        ("image,split,Hat\n001.jpg,holdout,1\n", "'holdout' is not a split"),
        ("image,split,Hat\n001.jpg,train,1\n002.jpg,,1\n", "no split for 1 labelled"),
        ("001.jpg,1\n002.jpg,0\n", "names above it"),
        ("<!DOCTYPE html><html>Quota exceeded</html>", "web page"),
        ("image,Hät\n001.jpg,1\n".encode("cp1252"), "UTF-8"),
        ("image,Hat\n", "no rows"),
        ("", "no rows"),
    ],
)
def test_invalid_label_file_is_rejected_with_the_cause(build_dataset, labels, message):
    with pytest.raises(InputError, match=message):
        build_dataset(labels)


@pytest.mark.parametrize(("unknown", "expected"), [(0, [[1], [0], [-1]]), (-1, [[1], [-1], [0]])])
def test_unknown_setting_selects_the_code_for_unknown_labels(build_dataset, unknown, expected):
    dataset = build_dataset("image,Hat\n001.jpg,1\n002.jpg,0\n003.jpg,-1\n", unknown=unknown)
    assert list_signs(dataset) == expected


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
@given(
    st.sampled_from([b"", b"image,Hat\n001.jpg,1\n", b"PAR1", b"PK\x03\x04", b"MATLAB 5.0"]),
    st.lists(
        st.sampled_from([*(bytes([byte]) for byte in b'01-,;\t "\r\n\0\xff'), b"002.jpg", b"Hat"])
    ),
)
def test_arbitrary_bytes_are_parsed_or_raise_input_error(build_dataset, prefix, tokens):
    try:
        dataset = build_dataset(prefix + b"".join(tokens))
    except InputError as error:
        assert "labels" in str(error)
    else:
        assert dataset.label_rows.height in (1, 2)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.sampled_from(["^H.*$", "*", "a b", "x=1%", "帽", 'q"r', "c,d"]), min_size=1, unique=True
    ),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
    st.data(),
)
def test_csv_written_by_polars_round_trips(build_dataset, names, separator, line_end, data):
    cells = st.lists(st.sampled_from([True, False, None]), min_size=3, max_size=3)
    values = {name: data.draw(cells) for name in names}
    frame = pl.DataFrame({"image": list(EXPECTED_LABELS), **values})
    dataset = build_dataset(frame.write_csv(separator=separator, line_terminator=line_end))
    assert dataset.attributes == names
    expected = [
        [{True: 1, False: -1, None: 0}[cell] for cell in column] for column in values.values()
    ]
    assert list(map(list, zip(*list_signs(dataset), strict=True))) == expected


def test_quoted_name_in_a_space_separated_header_keeps_its_space(build_dataset):
    dataset = build_dataset('Male "Wearing Hat"\n001.jpg 1 -1\n')
    assert dataset.attributes == ["Male", "Wearing Hat"]
    assert list_signs(dataset)[0] == [1, -1]


def test_missing_json_key_is_unknown_and_nested_key_is_a_column(build_dataset):
    dataset = build_dataset('{"image": "001", "Hat": 1}\n{"image": "002", "eyes": {"open": false}}')
    assert dataset.attributes == ["Hat", "eyes.open"]
    assert list_signs(dataset) == [[1, 0], [0, -1], None]


def test_attribute_name_keeps_its_full_width_characters_and_joiners(build_dataset):
    names = ["帽子\uff08有\uff09", "\u0645\u0648\u200c\u0647\u0627"]
    assert build_dataset(f"image,{','.join(names)}\n001.jpg,1,0\n").attributes == names
