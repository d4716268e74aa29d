#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "media/source.h"
#include "tasks/encoder_model.h"
#include "tasks/sentence_modules.h"

namespace sloop {

struct EmbedItem {
  std::string text;
  std::vector<int32_t> tokens;  // In place of the text. They get no prompt and no special tokens.
  std::vector<std::string> images;  // As read_media() takes them. They come before the text.
};

enum class InputType : uint8_t { unstated, query, document };

struct EmbedOptions {
  // These choose the prompt that goes before each text. The first that is given counts.
  std::optional<std::string> instruction;  // For queries. A model that takes none ignores it.
  std::optional<std::string> prompt_name;
  InputType input_type = InputType::unstated;

  bool truncates = false;         // Cut what is too long, and do not refuse it.
  int dimensions = 0;             // Keep only the first so many. 0: all.
  std::optional<bool> normalize;  // Empty: if the model says so, or the vector is cut.
  MediaAccess access;
};

class Embedder final : public EncoderModel {
 public:
  explicit Embedder(TaskSource task_source);

  // Throws a BadItem for a fault of one item.
  [[nodiscard]] EncoderInputs prepare(std::span<const EmbedItem> items,
                                      const EmbedOptions& options) const;
  [[nodiscard]] std::vector<std::vector<float>> finish(const EncoderInputs& inputs,
                                                       std::span<const float> vectors,
                                                       const EmbedOptions& options) const;

 private:
  [[nodiscard]] std::string choose_prompt(const EmbedOptions& options) const;
  // With the opening tokens, and without the closing ones.
  [[nodiscard]] std::vector<int32_t> begin_text(const std::string& text) const;
  // The same for an item with images. Throws an Error that goes on from the item's name.
  [[nodiscard]] EncoderInput begin_document(const std::string& prompt, const EmbedItem& item,
                                            const MediaAccess& access) const;
  [[nodiscard]] RowRange pooled_rows(int tokens, int prompt_tokens) const;

  EmbeddingSettings settings_;
  bool takes_instructions_ = false;
  std::vector<int32_t> opening_;
  std::vector<int32_t> closing_;
};

}  // namespace sloop
