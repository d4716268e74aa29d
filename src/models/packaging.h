#pragma once

#include "models/model.h"
#include "weights/package/contents.h"

namespace sloop {

// The model's tensors, in the formats and with the values that loading it would give. The model
// must outlive the result, and need not be loaded.
package::Contents package_tensors(const Model& model);

}  // namespace sloop
