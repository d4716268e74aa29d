# The Python tests reach the decoders, the features and Whisper's logits through this program.
add_executable(media_driver driver.cc)
target_link_libraries(media_driver PRIVATE sloop_backends sloop_models)
set_target_properties(media_driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
