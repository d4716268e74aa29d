#pragma once

// From a name to a policy of any family.

#include <memory>
#include <string>
#include <vector>

#include "base/model_files.h"
#include "tasks/policy/family.h"

namespace sloop {

// Whether the folder is a robot policy's, even of a family that is not implemented.
bool is_policy(const ModelFiles& files);

// The built-in shapes, for random weights. A folder of such a name comes first.
std::vector<std::string> policy_shapes();
bool is_policy_shape(const std::string& name);

// Downloads what is missing and checks every file. It loads nothing.
std::unique_ptr<Policy> open_policy(std::unique_ptr<Backend> backend, PolicyOptions options);

}  // namespace sloop
