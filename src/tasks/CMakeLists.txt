pkg_check_modules(SENTENCEPIECE REQUIRED sentencepiece)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
sloop_library(tasks SOURCES ${sources} LINK sloop_engine sloop_hub sloop_text)
# Its pkg-config file also names the trainer, which is not needed.
target_link_libraries(sloop_tasks PRIVATE sentencepiece)
