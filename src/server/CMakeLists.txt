find_package(Boost 1.74 REQUIRED CONFIG)
find_package(nlohmann_json REQUIRED)
pkg_check_modules(LIBCRYPTO REQUIRED IMPORTED_TARGET libcrypto)
pkg_check_modules(PROMETHEUS REQUIRED IMPORTED_TARGET prometheus-cpp-core)

add_subdirectory(page)

sloop_library(server
  SOURCES
    access.cc
    api.cc
    api_error.cc
    fields.cc
    http_server.cc
    metrics.cc
    openai/requests.cc
    openai/responses.cc
  LINK sloop_chat sloop_page Boost::headers nlohmann_json::nlohmann_json PkgConfig::LIBCRYPTO
    PkgConfig::PROMETHEUS)
# Nearly all of their time is the kernel's or the allocator's, and -O2 doubles the time to compile.
set_source_files_properties(http_server.cc openai/responses.cc PROPERTIES COMPILE_OPTIONS -O1)
