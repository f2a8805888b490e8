"""Parsing and writing VOC XML."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from seldet import SeldetError
from seldet.datasets.formats.annotation import MAX_FILE_BYTES
from seldet.datasets.formats.voc import encode_annotation, read_annotation
from seldet.runtime.files import normalize_text

BOX_XML = "<bndbox><xmin>11</xmin><ymin>21</ymin><xmax>30</xmax><ymax>40</ymax></bndbox>"
ANNOTATION_XML = f"<annotation><object><name>серый кот</name>{BOX_XML}</object></annotation>"
NESTED_OBJECT_XML = f"<name>head</name><difficult>1</difficult>{BOX_XML.replace('1', '5')}"


def encode_with_declaration(encoding):
    return f'<?xml version="1.0" encoding="{encoding}"?>{ANNOTATION_XML}'.encode(encoding)


@pytest.mark.parametrize(
    "content",
    [
        ANNOTATION_XML,
        ANNOTATION_XML.encode("utf-8-sig"),
        *map(encode_with_declaration, ["utf-16", "windows-1251", "GB2312", "Shift_JIS"]),
        b"\r\n " + encode_with_declaration("utf-8"),
        ANNOTATION_XML.replace(">11<", ">\r\n 11.0 <").replace(">30<", ">3e1<"),
        ANNOTATION_XML.replace("серый кот", "\n серый <!-- note --> кот\t"),
        ANNOTATION_XML.replace("серый кот", "<![CDATA[серыи\u0306 кот]]>"),
        ANNOTATION_XML.replace(
            "<object>",
            f"<object><part>{NESTED_OBJECT_XML}</part><attributes>{NESTED_OBJECT_XML}</attributes>",
        ),
        ANNOTATION_XML.replace(
            "<object>", "<size><width>0</width><height/><depth/></size><object><difficult/>"
        ),
        ANNOTATION_XML.replace("<object>", "<object><difficult>Unspecified</difficult>"),
        ANNOTATION_XML.replace(
            "<annotation>", '<!DOCTYPE annotation><annotation xmlns="urn:voc" verified="yes">'
        ),
    ],
)
def test_equivalent_xml_variants_parse_identically(files, content):
    annotation = read_annotation(files.write_file("a.xml", content))
    assert annotation.boxes.tolist() == [[10, 20, 30, 40]]
    assert annotation.labels.tolist() == ["серый кот"]
    assert annotation.difficult.tolist() == [False]
    assert annotation.shape == (0, 0)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("", "invalid XML"),
        (ANNOTATION_XML[:60], "invalid XML"),
        (ANNOTATION_XML.encode("windows-1251"), "invalid XML"),
        ("<annotations><image/></annotations>", "not a PASCAL VOC file"),
        (ANNOTATION_XML.replace("серый кот", ""), "needs a <name>"),
        (ANNOTATION_XML.replace("<object>", "<object><difficult>maybe</difficult>"), "0 or 1"),
        (
            ANNOTATION_XML.replace("<object>", "<objects><object>").replace(
                "</object>", "</object></objects>"
            ),
            "<objects>",
        ),
        (ANNOTATION_XML.replace("object>", "Object>"), "<Object>"),
        ('<!DOCTYPE a [<!ENTITY e "cat">]>' + ANNOTATION_XML.replace("кот", "&e;"), "entities"),
        ('<!DOCTYPE a [<!ENTITY e SYSTEM "other.txt">]>' + ANNOTATION_XML.replace("кот", "&e;"), "entities"),
    ],
)
def test_invalid_xml_error_names_file_and_reason(files, content, reason):
    files.write_file("other.txt", "dog")
    with pytest.raises(SeldetError, match=rf"a\.xml.*{reason}"):
        read_annotation(files.write_file("a.xml", content))


def test_oversized_file_is_rejected(files):
    with pytest.raises(SeldetError, match="limit of 10,000,000 bytes"):
        read_annotation(files.write_file("a.xml", ANNOTATION_XML + " " * MAX_FILE_BYTES))


class_names = st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=8).map(
    normalize_text
)


@given(st.lists(st.tuples(class_names, st.lists(st.integers(1, 5000), min_size=4, max_size=4)), max_size=4))
def test_annotation_round_trips(tmp_path_factory, objects):
    labels, boxes = [label for label, _ in objects], [[x, y, x + w, y + h] for _, (x, y, w, h) in objects]
    path = tmp_path_factory.getbasetemp() / "written.xml"
    path.write_bytes(
        encode_annotation(Path("photos/a&b.jpg"), (48, 64, 3), np.array(boxes), np.array(labels))
    )
    annotation = read_annotation(path)
    assert (annotation.labels.tolist(), annotation.boxes.tolist()) == (labels, boxes)
    assert (annotation.filename, annotation.shape) == ("a&b.jpg", (48, 64))


@given(
    st.integers(0, len(ANNOTATION_XML)),
    st.integers(0, 30),
    st.binary(max_size=4) | st.sampled_from([b"nan", b"1e999"]),
)
def test_corrupt_xml_gives_finite_boxes_or_one_line_error(tmp_path_factory, start, length, replacement):
    path = tmp_path_factory.getbasetemp() / "damaged.xml"
    path.write_bytes(
        ANNOTATION_XML.encode()[:start] + replacement + ANNOTATION_XML.encode()[start + length :]
    )
    try:
        assert np.isfinite(read_annotation(path).boxes).all()
    except SeldetError as error:
        assert str(error).startswith(str(path)) and "\n" not in str(error)


def make_rotation_xml(degrees):
    return f"<attributes><attribute><name>rotation</name><value>{degrees}</value></attribute></attributes>"


def make_elements(**content_by_tag):
    return "".join(f"<{tag}>{content}</{tag}>" for tag, content in content_by_tag.items())


WIDE_BOX_XML = make_elements(
    bndbox=make_elements(xmin=1, ymin=31, xmax=40, ymax=50)
)  # 40 × 20, centred at (20, 40)


@pytest.mark.parametrize(
    "geometry",
    [
        make_elements(bndbox=make_elements(xmin=30, ymin=60, xmax=11, ymax=21)),
        WIDE_BOX_XML + make_rotation_xml(90.0),
        WIDE_BOX_XML + make_rotation_xml(270),
        make_elements(polygon=make_elements(x1=11, y1=21, x2=30, y2=30, x3=20, y3=60)),
        make_elements(
            bndbox="",
            polygon=make_elements(pt=make_elements(x=11, y=60)) + make_elements(pt=make_elements(x=30, y=21)),
        ),
        make_elements(robndbox=make_elements(cx=20.5, cy=40.5, w=39, h=19, angle=np.pi / 2)),
        make_elements(
            robndbox=make_elements(x_left_top=11, y_left_top=21, x_right_bottom=30, y_right_bottom=60)
        ),
        make_elements(segm=make_elements(box=make_elements(xmin=11, ymin=21, xmax=30, ymax=60))),
    ],
)
def test_geometry_converts_to_axis_aligned_box(files, geometry):
    deleted_object = make_elements(object=make_elements(name="dog", deleted=1) + BOX_XML)
    content = ANNOTATION_XML.replace(BOX_XML, geometry).replace("<object>", deleted_object + "<object>")
    assert read_annotation(files.write_file("a.xml", content)).boxes.tolist() == [[10, 20, 30, 60]]


def test_rotation_by_45_degrees_enlarges_box(files):
    boxes = read_annotation(
        files.write_file("a.xml", ANNOTATION_XML.replace(BOX_XML, WIDE_BOX_XML + make_rotation_xml(45)))
    ).boxes
    half_side = 30 / np.sqrt(2)
    np.testing.assert_allclose(
        boxes, [[20 - half_side, 40 - half_side, 20 + half_side, 40 + half_side]], atol=1e-5
    )


def test_masks_without_boxes_raise_error(files):
    with pytest.raises(SeldetError, match="its objects are masks"):
        read_annotation(files.write_file("a.xml", make_elements(annotation=make_elements(segmented=1))))
