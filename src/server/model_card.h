#pragma once

#include <cstdint>
#include <string>

namespace sloop::server {

// What the server tells of a model, where neither its engine nor its chat format knows.
struct ModelCard {
  std::string name;
  std::string family;
  std::string precision;  // Of its weights, such as q4.
  int64_t parameters = 0;
  bool on_gpu = false;
};

}  // namespace sloop::server
