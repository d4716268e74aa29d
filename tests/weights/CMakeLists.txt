sloop_test(weights SOURCES checkpoint_test.cc formats_test.cc gguf_test.cc LINK sloop_weights)

add_executable(weights_driver driver.cc)
target_link_libraries(weights_driver PRIVATE sloop_weights)
set_target_properties(weights_driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
