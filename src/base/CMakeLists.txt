find_package(fmt REQUIRED)
sloop_library(base SOURCES tensor.cc LINK fmt::fmt Threads::Threads)
