# sloop_fuzzer(NAME LINK ...) makes the libFuzzer program NAME_fuzzer from NAME.cc. Without
# SLOOP_FUZZ the file is only compiled, so that it keeps up with the code that it tests.
function(sloop_fuzzer name)
  cmake_parse_arguments(ARG "" "" "LINK" ${ARGN})
  if(SLOOP_FUZZ)
    add_executable(${name}_fuzzer ${name}.cc)
    target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${name}_fuzzer OBJECT ${name}.cc)
    target_compile_options(${name}_fuzzer PRIVATE -O0)
  endif()
  target_include_directories(${name}_fuzzer PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name}_fuzzer PRIVATE ${ARG_LINK})
endfunction()

sloop_fuzzer(jinja LINK sloop_text)
sloop_fuzzer(requests LINK sloop_server)
sloop_fuzzer(gguf LINK sloop_backends sloop_models sloop_text)
sloop_fuzzer(safetensors LINK sloop_weights)
