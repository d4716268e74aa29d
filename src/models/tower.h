#pragma once

// The part of a language model that sees or hears: from a file to rows of the prompt.

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "base/tensor.h"
#include "media/kind.h"
#include "models/load_progress.h"
#include "models/media.h"

namespace sloop {

class Backend;
class Config;
class ModelFiles;
class WeightSource;

struct TowerInfo {
  int width = 0;   // The language model's.
  int levels = 1;  // See MediaRows.
  // Of one call of encode(), and so of one input too.
  int most_rows = 0;
  int most_inputs = 1;
  size_t weight_bytes = 0;
  size_t working_bytes = 0;  // All else that load() takes.
};

// Its constructor checks the config and every tensor's shape, and loads nothing.
class Tower {
 public:
  Tower() = default;
  Tower(const Tower&) = delete;
  Tower& operator=(const Tower&) = delete;
  virtual ~Tower() = default;

  // These three touch no back end, and are safe from any thread at any time.
  [[nodiscard]] virtual TowerInfo info() const = 0;
  // What a chat template writes for such a part, such as <|image_pad|>. Empty: it is not taken.
  [[nodiscard]] virtual std::string_view placeholder(MediaKind kind) const = 0;
  // Decodes a file and does all the work that the host can. The pieces take the placeholder's
  // place. Fails for a bad file.
  [[nodiscard]] virtual std::vector<MediaPiece> prepare(MediaKind kind,
                                                        std::string_view file) const = 0;

  virtual void load(const LoadProgress& progress) = 0;
  // Returns activations of [the inputs' rows end to end, width] for each level, which last until
  // the next call. No input's rows depend on the other inputs.
  virtual std::vector<Tensor> encode(std::span<const MediaInput* const> inputs) = 0;
};

// All of it outlives the tower.
struct TowerSource {
  Backend& backend;
  const Config& config;  // The whole of config.json.
  const WeightSource& weights;
  const ModelFiles* files = nullptr;  // Null for a built-in shape or a bare config file.
  int most_rows = 0;                  // A limit on TowerInfo::most_rows. 0: none.
};

}  // namespace sloop
