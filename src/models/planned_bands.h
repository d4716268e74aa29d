#pragma once

#include <vector>

#include "models/model.h"
#include "models/recipe.h"

namespace sloop {

// resident_bands(), with any 8-bit precision that the model or the back end's plan asks for.
std::vector<MatrixSource> planned_bands(MatrixSource source, MatrixUse use, const ModelInfo& info,
                                        const Backend& backend);

}  // namespace sloop
