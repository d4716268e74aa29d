file(GLOB sources CONFIGURE_DEPENDS *.cc)
sloop_library(tasks SOURCES ${sources} LINK sloop_engine sloop_text)
