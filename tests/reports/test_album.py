import tracemalloc

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from monai_weaksup.io import Volume
from monai_weaksup.io.receipts import Output
from monai_weaksup.plan import Plan
from monai_weaksup.reports import pages, predictions
from monai_weaksup.reports.pages import Album
from monai_weaksup.reports.pictures import Picture


@given(st.lists(st.tuples(st.sampled_from("abc"), st.builds(Picture, st.text(), st.text()))))
def test_an_album_holds_what_a_dict_would(entries):
    album, expected = Album(), {}
    for key, picture in entries:
        album[key] = expected[key] = picture
        assert album == expected


def test_a_page_is_extended_without_holding_its_pictures(tmp_path, monkeypatch):
    picture = Picture.of(bytes(30_000), "image/jpeg", "a slice")
    monkeypatch.setattr(
        predictions, "take_picture", lambda *_, title: Picture(picture.uri.lower(), picture.caption)
    )
    monkeypatch.setattr(pages, "_CHARACTERS_AT_ONCE", 2**16)
    image, labels = Volume(np.ones((1, 2, 2, 2)), np.eye(4)), Volume(np.ones((2, 2, 2), np.uint8), np.eye(4))

    def add(cases):
        report = predictions.PredictionReport(tmp_path, Plan())
        for case in cases:
            report.add(f"c{case}", Output(tmp_path / f"c{case}.nii", "predict"), image, labels, [])
        report.write_page()

    add(range(100))
    tracemalloc.start()
    try:
        add(range(100, 200))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    page = (tmp_path / predictions.REPORT).read_text("utf-8")
    assert page.count(picture.uri.lower()) == 200
    assert peak < len(page) / 2
