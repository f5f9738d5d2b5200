"""A config's cases as `train` checks and splits them, with no plan and no network."""

import pytest

import segnet
from segnet.pipeline.loading import open_project
from segnet.pipeline.training_data import load_data


def data_of(config, *settings):
    return load_data(open_project(segnet.load_config(config, settings)), None)


def refusal_of(config, *settings):
    with pytest.raises(segnet.UserError) as caught:
        data_of(config, *settings)
    return str(caught.value)
