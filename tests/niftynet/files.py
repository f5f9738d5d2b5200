"""An INI file for the tests, which the fixture `ini` writes with its scans."""

INI = """\
[mr]
path_to_search = one, two
filename_contains = Case, mhd
filename_not_contains = segmentation
spatial_window_size = (16, 24, 8)
interp_order = 3
axcodes = (A, R, S)

[drawn]
path_to_search = one, two
filename_contains = Case, _segmentation, mhd
interp_order = 3

[SYSTEM]
model_dir = ./model

[NETWORK]
name = dense_vnet
normalisation = True
whitening = True
normalise_foreground_only = True
window_sampling = resize
queue_length = 8

[TRAINING]
rotation_angle = (-10.0, 10.0)
scaling_percentage = (-20, 10)
random_flipping_axes = 1
max_iter = 2

[SEGMENTATION]
image = mr
label = drawn
num_classes = 2
label_normalisation = True
"""


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def succeeds(result):
    assert result.exit_code == 0, result.output
    return result


def refused(result):
    assert result.exit_code == 2, result.output
    return result.stderr


# Overrides for runs whose network does not matter.
QUICK = ("--name", "toynet", "--window_sampling", "uniform", "--normalise_foreground_only", "no")
