sloop_library(weights SOURCES matrix_source.cc LINK sloop_base)
