sloop_library(timing SOURCES harness.cc LINK sloop_harness)

# One program for each op: linear.cc makes linear_bench.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "harness.cc$")
foreach(source ${sources})
  cmake_path(GET source STEM op)
  add_executable(${op}_bench ${source})
  target_link_libraries(${op}_bench PRIVATE sloop_timing)
endforeach()
