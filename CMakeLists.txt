cmake_minimum_required(VERSION 3.22)

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CCACHE})
endif()

project(sloop VERSION 0.1.0 LANGUAGES CXX)

option(SLOOP_CUDA "Build the CUDA back end where nvcc is found" ON)
option(SLOOP_TESTS "Build the tests and the op benchmarks" OFF)
option(SLOOP_WARNINGS_AS_ERRORS "Fail on a compiler warning" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Contraction is off so that the quantisers give the same bytes from every compiler.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow;-Wno-missing-field-initializers;-ffp-contract=off>")
if(SLOOP_WARNINGS_AS_ERRORS)
  add_compile_options("$<IF:$<COMPILE_LANGUAGE:CUDA>,--Werror=all-warnings,-Werror>")
endif()

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
include(cmake/cuda.cmake)
include(cmake/targets.cmake)

foreach(layer base weights hub text ops backends models engine chat server cli)
  add_subdirectory(src/${layer})
endforeach()

install(TARGETS sloop)

if(SLOOP_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
  foreach(layer base weights text backends models engine chat)
    add_subdirectory(tests/${layer})
  endforeach()
  add_subdirectory(bench)
endif()
