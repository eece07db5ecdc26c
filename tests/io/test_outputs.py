import pytest

from monai_weaksup.errors import InputError
from monai_weaksup.io import atomic_path, refuse_existing


def write(path, *, interrupt=False):
    with atomic_path(path) as temporary:
        temporary.write_text("new")
        if interrupt:
            raise KeyboardInterrupt


@pytest.mark.parametrize("interrupt", [False, True])
def test_a_file_is_replaced_whole_or_not_at_all(tmp_path, interrupt):
    path = tmp_path / "out.txt"
    path.write_text("old")
    if interrupt:
        with pytest.raises(KeyboardInterrupt):
            write(path, interrupt=True)
    else:
        write(path)
    assert path.read_text() == ("old" if interrupt else "new")
    assert list(tmp_path.iterdir()) == [path]


def test_a_file_is_staged_with_the_permissions_of_any_new_folder(tmp_path):
    (tmp_path / "ordinary").mkdir()
    with atomic_path(tmp_path / "out.txt") as temporary:
        temporary.touch()
        assert temporary.parent.stat().st_mode == (tmp_path / "ordinary").stat().st_mode


def test_a_file_in_place_of_the_folder_is_explained(tmp_path):
    (tmp_path / "folder").touch()
    with pytest.raises(InputError, match=r"out\.txt cannot be written: a file is in the way"):
        write(tmp_path / "folder" / "out.txt")


def test_existing_outputs_need_overwrite(tmp_path):
    paths = [tmp_path / "a", tmp_path / "b"]
    refuse_existing(paths, overwrite=False)
    paths[1].touch()
    refuse_existing(paths, overwrite=True)
    with pytest.raises(InputError, match=r"b already exists.*--overwrite"):
        refuse_existing(paths, overwrite=False)
