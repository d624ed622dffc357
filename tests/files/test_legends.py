import pytest

from torchseg_metrics.files.legends import read_class_names, read_colours

NAMES = ["void", "traffic light", "café"]


def written(folder, text, encoding="utf-8"):
    (folder / "legend.txt").write_bytes(text.encode(encoding))
    return folder / "legend.txt"


@pytest.mark.parametrize(
    "text",
    [
        "void\ntraffic light\ncafé",
        "\ufeffvoid \r\n\r\n traffic light\r\ncafé\r\n\r\n",
        "# My classes\nvoid\rtraffic light\rcafé\r",
        "Name\nvoid\ntraffic light\ncafé\n",
        '"void"\n"traffic light"\n"café"\n',
        "void, traffic light, café\n",
        "0 void\n2 café\n1 traffic light\n",
        "0: void\n1: traffic light\n2: café\n",
        "Classes of 2024;;\nShare;Class Name;ID\n0,5;void;0\n0,3;café;2\n0,2;traffic light;1\n;;\n",
    ],
)
def test_class_names_as_people_write_them(tmp_path, text):
    names = read_class_names(written(tmp_path, text))
    assert [names[index] for index in range(len(names))] == NAMES


def test_names_keep_their_commas_and_numbers(tmp_path):
    names = ["label", "person, individual", "2 wheeler"]
    assert read_class_names(written(tmp_path, "\n".join(names)), range(3)) == names


def test_names_on_the_command_line():
    assert read_class_names("void, traffic light,café") == NAMES
    assert len(read_class_names(",".join(f"class {n}" for n in range(150)))) == 150


@pytest.mark.parametrize(
    "text",
    [
        "0 0 0 void\n250 170 30\t\ttraffic light\n0 0 142 café\n",
        "void,0,0,0\ntraffic light,250,170,30\ncafé,0,0,142\n",
        "void: (0, 0, 0)\ntraffic light: (250, 170, 30)\ncafé: (0, 0, 142)\n",
        "2 0 0 142 café\n0 0 0 0 void\n1 250 170 30 traffic light\n",
        "0,void,0,0,0\n1,traffic light,250,170,30\n2,café,0,0,142\n",
        "# Colours\n#000000 void\n#FAAA1E traffic light\n#00008e café\n",
        "\ufeffname, r, g, b\r\nvoid, 0, 0, 0\r\ntraffic light, 250, 170, 30\r\ncafé, 0, 0, 142\r\n",
        "Blue;Green;Red;Id;Label\n0;0;0;0;void\n30;170;250;1;traffic light\n142;0;0;2;café\n",
        'class,colour\nvoid,#000000\ntraffic light,"250,170,30"\ncafé,00008E\n',
    ],
)
def test_colours_as_people_write_them(tmp_path, text):
    legend = read_colours(written(tmp_path, text), None, None)
    assert legend.colours == {(0, 0, 0): 0, (250, 170, 30): 1, (0, 0, 142): 2}
    assert legend.names == dict(enumerate(NAMES))


def test_rows_without_ids_follow_the_labels(tmp_path):
    assert read_colours(written(tmp_path, "0 0 0\n9 9 9"), None, [0, 26]).colours == {(0, 0, 0): 0, (9, 9, 9): 26}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0 0 0\n0 0\n", "line 2: expected"),
        ("0 0 0\n0.5 0.5 1.0\n", "line 2: expected"),
        ("0 0 0\n0 256 0\n", "line 2.*0 to 255"),
        ("0 0 0\n\n0 0 0\n", "line 3.*already that of id 0"),
        ("0 0 0\n1 9 9 9\n", "on some lines only"),
        ("0 0 0 255\n128 0 0 255\n", "alpha"),
        ("id,r,g,b\nx,0,0,0\n", "line 2.*not a whole number"),
        ("id,r,g,b\n", "no rows"),
        ("\n", "empty"),
    ],
)
def test_a_bad_colour_file(tmp_path, text, message):
    with pytest.raises(ValueError, match=f"legend.txt.*{message}"):
        read_colours(written(tmp_path, text), None, None)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings_are_named_as_the_cause(tmp_path, encoding):
    with pytest.raises(ValueError, match="not UTF-8"):
        read_class_names(written(tmp_path, "\n".join(NAMES), encoding))


def test_built_in_tables():
    voc, city = read_colours("voc", None, None), read_colours("Cityscapes", None, None)
    assert [voc.colours[c] for c in [(0, 0, 0), (192, 128, 128), (0, 64, 128), (224, 224, 192)]] == [0, 15, 20, 255]
    assert (len(voc.ids), voc.names[15], voc.void) == (21, "person", 255)
    assert [city.colours[c] for c in [(128, 64, 128), (153, 153, 153), (0, 0, 142), (81, 0, 81)]] == [0, 5, 13, 255]
    assert (len(city.ids), city.names[13]) == (19, "car")


@pytest.mark.parametrize(
    "text",
    [
        '{"0": "void", "2": "café", "1": "traffic light"}',
        '{"void": 0, "traffic light": 1, "café": 2}',
        '{"name": "x", "labels": {"void": 0, "traffic light": 1, "café": 2}, "numTraining": 3}',
        '{\n "id2label": {\n"0": "void", "1": "traffic light", "2": "caf\\u00e9"},\n "label2id": {}\n}',
        '["void",\n "traffic light", "café"]',
        "label,name\n2,café\n0,void\n1,traffic light\n",
        "class,label\n2,café\n0,void\n1,traffic light\n",
        "My classes\n0 void\n2 café\n1 traffic light\n",
        "class name\nvoid\ntraffic light\ncafé\n",
    ],
)
def test_json_and_headers_are_read_as_what_they_are(tmp_path, text):
    names = read_class_names(written(tmp_path, text))
    assert [names[index] for index in range(len(names))] == NAMES


@pytest.mark.parametrize("title", ["class", "Labels:", "Street classes\n======", "Cityscapes\n", "Our streets"])
def test_a_title_is_refused_until_the_count_settles_it(tmp_path, title):
    path = written(tmp_path, "\n".join([title, *NAMES]))
    with pytest.raises(ValueError, match="may be a title or a class"):
        read_class_names(path)
    assert read_class_names(path, range(3)) == NAMES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2 wheeler\n3 wheeler\n", "an id or part of the name"),
        ("name,id,trainId\nroad,7,0\nwall,12,1\n", "'id' or 'trainid'"),
        ("name,grey\nroad,7\nwall,12\n", "'grey'"),
        ('{"labels": {"background": 0, "whole": [1, 2]}}', "unions of classes"),
        ('{"a": 1, "b": 1}', "each id one name"),
        ('{"0": "a",}', "not JSON"),
    ],
)
def test_names_that_could_be_read_two_ways(tmp_path, text, message):
    with pytest.raises(ValueError, match=f"legend.txt.*{message}"):
        read_class_names(written(tmp_path, text))


def test_a_header_keeps_numbers_in_names(tmp_path):
    assert read_class_names(written(tmp_path, "name\n2 wheeler\n3 wheeler\n")) == ["2 wheeler", "3 wheeler"]


@pytest.mark.parametrize("text", ["0 0 0 0\n128 0 0 255\n0 128 0 255", "10 20 30 128 a\n200 0 0 128 b"])
def test_rows_of_four_numbers_may_be_rgba(tmp_path, text):
    with pytest.raises(ValueError, match="alpha"):
        read_colours(written(tmp_path, text), None, None)


def test_ids_that_count_up_are_no_red(tmp_path):
    colours = read_colours(written(tmp_path, "0 0 0 0\n1 255 0 0\n2 0 0 255"), None, None).colours
    assert colours == {(0, 0, 0): 0, (255, 0, 0): 1, (0, 0, 255): 2}


def test_colours_are_not_taken_for_names(tmp_path):
    (tmp_path / "names.csv").write_text("id,r,g,b\n0,70,130,180\n1,128,64,128\n")
    with pytest.raises(ValueError, match="colours but no names"):
        read_class_names(tmp_path / "names.csv")
