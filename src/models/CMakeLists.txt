file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
sloop_library(models SOURCES ${sources} LINK sloop_media sloop_ops)
