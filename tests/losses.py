"""Losses as a step calls them."""

from segnet.labels.scheme import LabelScheme
from segnet.model.losses import loss_function


def scheme_of(classes):
    return LabelScheme({str(value): (value,) for value in range(classes)})


def loss_of(name, logits, target, weight=None, softmax=True):
    return loss_function(name, scheme_of(logits.shape[1]), softmax)(logits, target, weight)
