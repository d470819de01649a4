"""Looking inside datasets and anyone's TFRecord files, without TensorFlow."""
