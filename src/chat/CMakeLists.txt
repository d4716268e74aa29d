file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
sloop_library(chat SOURCES ${sources} LINK sloop_engine sloop_text)
target_link_libraries(sloop_chat PRIVATE xgrammar)
