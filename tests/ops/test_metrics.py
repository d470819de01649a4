import numpy as np
import pytest
import tensorflow as tf

from fedtf import FedtfError, count_correct

SCORES = np.array([[0.1, 0.9], [0.8, 0.2], [0.3, 0.7], [np.nan, 0.0]])
CLASSES = np.array([1, 0, 0, 0])


@pytest.mark.parametrize("labels", [CLASSES, CLASSES[:, None], np.eye(2)[CLASSES] * 256])
@pytest.mark.parametrize("outputs", [SCORES, 1 - SCORES[:, :1], 1 - SCORES[:, 0]])
def test_every_form_of_outputs_and_labels_counts_alike(outputs, labels):
    assert count_correct(outputs, labels) == 2
    mask = np.array([False, True, True, True])
    assert count_correct(outputs, labels, mask=mask) == 1
    assert count_correct(outputs, labels, mask=mask[:, None]) == 1
    assert count_correct(outputs[None], labels[None], mask=mask[None]) == 1


@pytest.mark.parametrize("labels", [CLASSES[:, None], np.eye(2)[CLASSES]])
@pytest.mark.parametrize("outputs", [SCORES, 1 - SCORES[:, :1]])
def test_a_graph_need_not_know_the_number_of_columns(outputs, labels):
    specs = (tf.TensorSpec([None, None], part.dtype) for part in (outputs, labels))
    graph = tf.function(lambda *given: count_correct(*given)).get_concrete_function(*specs)
    assert graph(tf.constant(outputs), tf.constant(labels)) == 2
    with pytest.raises(tf.errors.InvalidArgumentError, match="do not fit"):
        graph(tf.constant(outputs), tf.constant(labels[:1]))


def test_a_mask_may_be_a_column_of_unknown_width():
    specs = [tf.TensorSpec([None] * rank) for rank in (2, 1, 2)]
    graph = tf.function(lambda x, y, mask: count_correct(x, y, mask=mask), input_signature=specs)
    assert graph([[0.9], [0.8]], [1, 1], [[1], [0]]) == 1


def test_logits_take_a_threshold():
    assert count_correct([0.2, -0.2], [1, 0], threshold=0) == 2


def test_field_values_and_wrong_shapes_are_refused():
    with pytest.raises(FedtfError, match="Decode"):
        count_correct([[1, 2]], [1])
    with pytest.raises(FedtfError, match="shape"):
        count_correct(SCORES, [1])
    with pytest.raises(FedtfError, match="mask"):
        count_correct([SCORES] * 4, [CLASSES] * 4, mask=[True, False, False, False])


def test_many_rows_agree_with_numpy():
    rng = np.random.default_rng(0)
    outputs, labels = rng.integers(4, size=(30_000, 5)).astype("f"), rng.integers(5, size=30_000)
    outputs[::7, 2] = np.nan
    right = (outputs.argmax(1) == labels) & ~np.isnan(outputs).any(1)
    assert count_correct(outputs, labels) == right.sum()


def test_labels_that_name_no_class_are_not_counted_as_one():
    assert count_correct([[0.9, 0.1], [0.9, 0.1]], [[1, 0], [0, 0]]) == 1
    assert count_correct([0.9, 0.2], [1, -1], mask=[True, False]) == 1
    for _ in range(5):  # Calls that recur take another route.
        with pytest.raises(FedtfError, match="labels of 0 and 1"):
            count_correct([0.9, 0.2], [1, -1])
