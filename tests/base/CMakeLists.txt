sloop_test(files SOURCES files_test.cc LINK sloop_base)
