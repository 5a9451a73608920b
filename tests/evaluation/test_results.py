from densecap_d2.evaluation.results import read_rows


def test_a_tables_guessed_encoding_is_named(tmp_path, caplog):
    (file := tmp_path / "a.csv").write_text("file,x,y,w,h,caption\n1.jpg,1,2,3,4,café", "cp1252")
    assert [row.caption for row in read_rows(file)[0]] == ["café"]
    assert "Windows-1252" in caplog.text


def test_json_lines_may_be_named_ndjson(tmp_path):
    line = '{"image_id": 1, "bbox": [1, 2, 3, 4], "caption": "a dog"}\n'
    (file := tmp_path / "a.ndjson").write_text(line * 2)
    assert [row.caption for row in read_rows(file)[0]] == ["a dog"] * 2
