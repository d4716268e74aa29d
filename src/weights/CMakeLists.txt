sloop_library(weights
  SOURCES checkpoint.cc encoding.cc matrix_source.cc random_weights.cc safetensors.cc safetensors_weights.cc
  LINK sloop_base)
