sloop_library(harness SOURCES harness.cc LINK sloop_backends)
target_include_directories(sloop_harness PUBLIC ${PROJECT_SOURCE_DIR})

# One program for each op.
file(GLOB sources CONFIGURE_DEPENDS *_test.cc)
foreach(source ${sources})
  cmake_path(GET source STEM stem)
  string(REGEX REPLACE "_test$" "" op ${stem})
  sloop_test(${op} SOURCES ${source} LINK sloop_harness sloop_reference sloop_stored_tensor)
endforeach()

add_subdirectory(cpu)
