find_package(OpenSSL REQUIRED)
pkg_check_modules(CODECS REQUIRED IMPORTED_TARGET
  libcurl libjpeg libpng libwebpdemux libwebp sndfile soxr)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
sloop_library(media SOURCES ${sources} LINK sloop_base)
target_link_libraries(sloop_media PRIVATE OpenSSL::Crypto PkgConfig::CODECS)
# At -O2, g++ leaves the loops over pixels and samples scalar.
target_compile_options(sloop_media PRIVATE $<$<CONFIG:Release>:-O3>)
