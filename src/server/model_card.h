#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "tasks/task_model.h"

namespace sloop::server {

// What the server tells of a model, where neither its engine nor its chat format knows.
struct ModelCard {
  std::string name;
  std::string family;
  std::string precision;  // Of its weights, such as q4.
  int64_t parameters = 0;
  bool on_gpu = false;
};

struct NamedTaskModel {
  std::string name;
  std::unique_ptr<TaskModel> model;
};

}  // namespace sloop::server
