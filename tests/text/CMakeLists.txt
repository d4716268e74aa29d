# The Python tests reach the tokenizer, the templates and the chat format through this program.
add_executable(text_driver driver.cc ../chat/reply_driver.cc)
target_include_directories(text_driver PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(text_driver PRIVATE sloop_chat)
set_target_properties(text_driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
