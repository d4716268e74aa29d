find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED)
sloop_library(base
  SOURCES base64.cc gguf_names.cc host.cc json_file.cc mapped_file.cc tensor.cc work_queue.cc
  LINK fmt::fmt nlohmann_json::nlohmann_json OpenSSL::Crypto Threads::Threads)
# At -O2, g++ leaves the widening loops scalar, and loading waits on them.
set_source_files_properties(tensor.cc PROPERTIES COMPILE_OPTIONS -O3)
