file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
sloop_library(tasks SOURCES ${sources} LINK sloop_engine sloop_text)
