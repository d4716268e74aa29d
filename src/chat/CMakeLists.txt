file(GLOB sources CONFIGURE_DEPENDS *.cc)
sloop_library(chat SOURCES ${sources} LINK sloop_engine sloop_text)
