find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED)
pkg_check_modules(FILE_FORMATS REQUIRED IMPORTED_TARGET yaml-0.1 zlib)
sloop_library(base
  SOURCES base64.cc gguf_names.cc host.cc json_file.cc mapped_file.cc mapped_pages.cc
    memory_limit.cc page_sweep.cc printable.cc size_text.cc tensor.cc text_file.cc work_queue.cc
    yaml_file.cc zip_archive.cc
  LINK fmt::fmt nlohmann_json::nlohmann_json OpenSSL::Crypto Threads::Threads)
target_link_libraries(sloop_base PRIVATE PkgConfig::FILE_FORMATS)
# At -O2, g++ leaves the widening loops scalar, and loading waits on them.
set_source_files_properties(tensor.cc PROPERTIES COMPILE_OPTIONS -O3)
# Ubuntu 22.04's fmt 8 refuses format.h in a unit that has already formatted a string with core.h.
if(fmt_VERSION VERSION_LESS 9)
  target_compile_options(sloop_base PUBLIC "$<$<COMPILE_LANGUAGE:CXX>:SHELL:-include fmt/format.h>")
endif()
