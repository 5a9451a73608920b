import pytest

from densecap_d2 import DenseCapError
from densecap_d2.data.prepare.source import find_source


@pytest.mark.parametrize(
    "table",
    [
        'file_name,regions\n1.jpg,"[{""bbox"": [1, 2, 3, 4], ""caption"": ""a dog""}]"',
        ",file_name,image_id,regions\n0,0.jpg,0,[]\n1,1.jpg,1,\"[{'bbox': [1, 2, 3, 4]}]\"",
        'Dogs\nimage\tregions\n1.jpg\t[{"x": 1, "y": 2, "phrase": "a dog"}]',
    ],
    ids=["json", "pandas", "tabs"],
)
def test_regions_as_json_in_a_column_get_their_own_message(table, tmp_path):
    (tmp_path / "a.csv").write_text(table)
    with pytest.raises(DenseCapError, match=r"as JSON in its column 'regions'.*JSON Lines"):
        find_source(tmp_path / "a.csv")
