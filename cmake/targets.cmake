# sloop_library(NAME SOURCES ... LINK ...) makes the static library sloop_NAME.
function(sloop_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LINK" ${ARGN})
  add_library(sloop_${name} STATIC ${ARG_SOURCES})
  target_include_directories(sloop_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(sloop_${name} PUBLIC ${ARG_LINK})
endfunction()

# sloop_test(NAME SOURCES ... LINK ...) makes the GoogleTest program NAME_test, known to CTest.
function(sloop_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LINK" ${ARGN})
  add_executable(${name}_test ${ARG_SOURCES})
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name}_test PRIVATE ${ARG_LINK} GTest::gmock GTest::gtest_main)
  # Test bodies spend their time in the libraries, and compile twice as fast unoptimised.
  target_compile_options(${name}_test PRIVATE -O0)
  add_test(NAME ${name} COMMAND ${name}_test)
endfunction()
