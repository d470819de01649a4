"""Images to VGG16 features, in backend-neutral Keras. Nothing here needs TensorFlow."""
