sloop_library(backends SOURCES factory.cc LINK sloop_ops)

add_subdirectory(cpu)
target_link_libraries(sloop_backends PRIVATE sloop_cpu)

if(SLOOP_CUDA)
  add_subdirectory(cuda)
  target_link_libraries(sloop_backends PRIVATE sloop_cuda)
  target_compile_definitions(sloop_backends PRIVATE SLOOP_CUDA)
endif()
