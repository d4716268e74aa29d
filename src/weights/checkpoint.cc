#include "weights/checkpoint.h"

#include <fmt/format.h>

#include <utility>
#include <vector>

#include "base/error.h"
#include "base/gguf_names.h"
#include "base/text_file.h"
#include "weights/gguf/checkpoint.h"
#include "weights/gguf/file.h"
#include "weights/package/reader.h"
#include "weights/safetensors_weights.h"

namespace sloop {
namespace {

namespace fs = std::filesystem;

class FolderCheckpoint final : public Checkpoint {
 public:
  explicit FolderCheckpoint(fs::path folder) : folder_(std::move(folder)) {}

  [[nodiscard]] bool has(const std::string& name) const override {
    return fs::exists(folder_ / name);
  }
  [[nodiscard]] std::string origin(const std::string& name) const override {
    return folder_ / name;
  }
  [[nodiscard]] std::unique_ptr<WeightSource> open_weights() const override {
    if (package::is_package(folder_)) {
      return package::open_weights(folder_, read_quantization_config(*this));
    }
    return std::make_unique<SafetensorsWeights>(folder_, read_quantization_config(*this));
  }

 private:
  [[nodiscard]] std::string contents(const std::string& name, size_t max_bytes) const override {
    return read_text_file(folder_ / name, max_bytes);
  }

  fs::path folder_;
};

std::vector<std::string> gguf_models_in(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code unreadable;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, unreadable)) {
    names.push_back(entry.path().filename());
  }
  return gguf_models(names);
}

}  // namespace

std::unique_ptr<Checkpoint> Checkpoint::open_projector(const std::string& named) const {
  if (!named.empty()) {
    fail("the mmproj file {} can only go with a GGUF model", named);
  }
  return nullptr;
}

bool is_checkpoint(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored) || gguf::is_gguf(path);
}

std::unique_ptr<Checkpoint> open_checkpoint(const fs::path& path) {
  if (gguf::is_gguf(path)) {
    return gguf::open_checkpoint(path);
  }
  if (!is_checkpoint(path)) {
    fail(
        "{} is not a folder or a GGUF file; a model's folder holds config.json and safetensors "
        "files",
        path.string());
  }
  if (package::is_package(path)) {
    package::read_manifest(path);  // An unfinished or newer one may lack every other file.
  }
  const std::vector<std::string> models =
      SafetensorsFolder::is_in(path) ? std::vector<std::string>() : gguf_models_in(path);
  if (models.size() > 1) {
    fail("{} holds {} GGUF models; name one of the files: {:.2000}", path.string(), models.size(),
         fmt::to_string(fmt::join(models, ", ")));
  }
  if (models.size() == 1) {
    return gguf::open_checkpoint(path / models.front());
  }
  return std::make_unique<FolderCheckpoint>(path);
}

}  // namespace sloop
