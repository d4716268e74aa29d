file(GLOB sources CONFIGURE_DEPENDS *.cc encodings/*.cc gguf/*.cc)
sloop_library(weights SOURCES ${sources} LINK sloop_base)
# These run once on little data, and take far longer to compile when optimised.
set_source_files_properties(gguf/config.cc gguf/tensor_names.cc quantization_config.cc
  PROPERTIES COMPILE_OPTIONS -O0)
# The quantisers are written to be vectorised.
set_source_files_properties(packing.cc PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
