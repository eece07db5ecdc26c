import json

import nibabel as nib
import numpy as np
import pytest
import SimpleITK

from monai_weaksup.data.annotations.masks import read_mask
from monai_weaksup.errors import InputError
from monai_weaksup.io import read_labels, read_segment_names

VALUES = np.array([0, 1, 2, 2], np.uint16).reshape(4, 1, 1).repeat(2, 1).repeat(2, 2)
CLASSES = {1: "liver", 2: "spleen"}


def save_itk(path, layers, fields):
    image = SimpleITK.Compose([SimpleITK.GetImageFromArray(layer.T) for layer in layers])
    for key, text in fields.items():
        image.SetMetaData(key, text)
    SimpleITK.WriteImage(image, path)
    return path


def save_mitk(folder, groups, layers=(VALUES,)):
    listed = [{"labels": [{"name": name, "value": value} for value, name in each.items()]} for each in groups]
    return save_itk(
        folder / "a.nrrd", layers, {"org.mitk.multilabel.segmentation.labelgroups": json.dumps(listed)}
    )


def save_early_mitk(folder, groups, layers=(VALUES,)):
    fields = {
        f"org.mitk.label_{layer:03}_{index:05}": (
            f'<?xml version="1.0" ?>\n<Label>\n <property key="name" type="StringProperty">\n'
            f'  <string value="{name}"/>\n </property>\n <property key="value" type="UShortProperty">\n'
            f'  <unsigned value="{value}"/>\n </property>\n</Label>'
        )
        for layer, group in enumerate(groups)
        for index, (value, name) in enumerate({0: "Exterior", **group}.items())
    }
    return save_itk(folder / "a.nrrd", layers, fields)


def save_label_table(folder, groups):
    rows = "".join(
        f'<Label Key="{key}" Red="1"><![CDATA[{name}]]></Label>\n' for key, name in groups[0].items()
    )
    image = nib.Nifti1Image(VALUES, np.eye(4))
    table = f"<CaretExtension><VolumeInformation><LabelTable>{rows}</LabelTable></VolumeInformation>"
    image.header.extensions.append(nib.nifti1.Nifti1Extension(0, table.encode()))
    nib.save(image, folder / "a.nii.gz")
    return folder / "a.nii.gz"


@pytest.mark.parametrize("save", [save_mitk, save_early_mitk, save_label_table])
class TestOneLayer:
    def test_labels_pair_with_classes_by_name(self, tmp_path, save):
        path = save(tmp_path, [{1: "Spleen", 2: "Liver"}])
        assert read_segment_names(path) == {1: "Spleen", 2: "Liver"}
        assert read_mask(path, CLASSES).data[:, 0, 0].tolist() == [0, 2, 1, 1]

    def test_default_names_leave_the_values_to_speak(self, tmp_path, save):
        path = save(tmp_path, [{1: "Label 1", 2: "New label 2"}])
        np.testing.assert_array_equal(read_mask(path, CLASSES).data, VALUES)

    def test_a_value_without_a_name_is_refused(self, tmp_path, save):
        with pytest.raises(InputError, match="but not the value 2"):
            read_labels(save(tmp_path, [{1: "liver"}]))


@pytest.mark.parametrize(("save", "second"), [(save_mitk, 2), (save_early_mitk, 1)])
def test_each_group_is_a_layer(tmp_path, save, second):
    layers = [np.uint16(VALUES > 0), np.uint16(VALUES == 1) * np.uint16(second)]
    path = save(tmp_path, [{1: "spleen"}, {second: "liver"}], layers)
    assert read_mask(path, CLASSES).data[:, 0, 0].tolist() == [0, 1, 2, 2]
