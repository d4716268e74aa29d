sloop_library(cuda
  SOURCES
    backend.cc
    context.cc
    probe.cu
  LINK sloop_ops)
target_include_directories(sloop_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
