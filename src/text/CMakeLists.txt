pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
find_package(simdjson REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc jinja/*.cc tokenizer/*.cc)
sloop_library(text SOURCES ${sources} LINK sloop_base)
target_link_libraries(sloop_text PRIVATE PkgConfig::PCRE2 PkgConfig::UTF8PROC simdjson::simdjson)
