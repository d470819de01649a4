"""From a dataset on disk to `tf.data` input, for any device, worker or round."""
