pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)
sloop_library(store
  SOURCES cache_folder.cc digest.cc disk_tier.cc fingerprint.cc host_tier.cc
  LINK sloop_models PkgConfig::XXHASH)
