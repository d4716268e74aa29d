#include "tasks/embedder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/printable.h"
#include "engine/request_check.h"
#include "models/bert/bert.h"
#include "models/pixtral/pixtral.h"
#include "tasks/qwen_prompts.h"
#include "text/tokenizer/bert_text.h"

namespace sloop {
namespace {

std::string instructed_prompt(std::string_view instruction) {
  return fmt::format("Instruct: {}\nQuery:", instruction);
}

void scale(std::span<float> vector, double factor) {
  for (float& value : vector) {
    value = static_cast<float>(value * factor);
  }
}

}  // namespace

Embedder::Embedder(TaskSource task_source) : EncoderModel(std::move(task_source)) {
  const Config& config = source().config;
  Design design{.task = Task::embed};
  EmbeddingSettings usual;
  if (family() == "bert") {
    design.build = [&config](ModelBuilder& builder) {
      return std::make_unique<Bert>(config, builder, Bert::Head::none);
    };
    opening_ = {token("[CLS]")};
    closing_ = {token("[SEP]")};
  } else if (family() == "qwen3") {
    design.build = headless_decoder();
    design.mask = Mask::causal;
    usual.pooling = Pooling::last;
    usual.prompts = {{"query", instructed_prompt(kSearchInstruction)}, {"document", ""}};
    takes_instructions_ = true;
    closing_ = {token("<|endoftext|>")};  // Which is not what the tokenizer calls its EOS.
  } else if (family() == "mistral3" || family() == "ministral3") {
    design.build = headless_decoder();
    usual.prompts = {{"query", "query: "}, {"document", "passage: "}};
    usual.default_prompt = usual.prompts["document"];
    if (source().options.sees) {
      design.tower =
          open_pixtral({*source().backend, config, *source().weights, source().checkpoint.get()});
    }
  } else {
    config.refuse("model_type", "the architectures that embed are bert, qwen3 and mistral3");
  }
  settings_ = read_embedding_settings(*source().checkpoint, usual);
  design.reduction = settings_.pooling == Pooling::max ? Reduction::max : Reduction::mean;
  design.context_tokens = settings_.context_tokens;
  design.least_tokens = static_cast<int>(opening_.size() + closing_.size()) + 1;
  plan(design);
}

std::string Embedder::choose_prompt(const EmbedOptions& options) const {
  const auto& prompts = settings_.prompts;
  if (options.instruction && takes_instructions_ && options.input_type != InputType::document) {
    return instructed_prompt(*options.instruction);
  }
  if (options.prompt_name) {
    if (!prompts.contains(*options.prompt_name)) {
      std::vector<std::string> names(prompts.size());
      std::ranges::transform(prompts, names.begin(), [](const auto& entry) { return entry.first; });
      fail("this model has no prompt named {}; it has {}", printable(*options.prompt_name),
           names.empty() ? "none" : fmt::to_string(fmt::join(names, ", ")));
    }
    return prompts.at(*options.prompt_name);
  }
  if (options.input_type == InputType::query && prompts.contains("query")) {
    return prompts.at("query");
  }
  for (const char* name : {"document", "passage", "corpus"}) {
    if (options.input_type == InputType::document && prompts.contains(name)) {
      return prompts.at(name);
    }
  }
  return settings_.default_prompt;
}

std::vector<int32_t> Embedder::begin_text(const std::string& text) const {
  std::vector<int32_t> tokens =
      settings_.lowers_case ? encode(BertNormalizer{.lowers = true}.apply(text)) : encode(text);
  tokens.insert(tokens.begin(), opening_.begin(), opening_.end());
  return tokens;
}

EncoderInput Embedder::begin_document(const std::string& prompt, const EmbedItem& item,
                                      const MediaAccess& access) const {
  if (tower() == nullptr) {
    fail(
        "has an image, and this model takes none; Nemotron-3.5-Embed does, unless --vision is off");
  }
  EncoderInput input{.tokens = begin_text(prompt)};
  const auto append = [&](const std::vector<int32_t>& more) {
    input.tokens.insert(input.tokens.end(), more.begin(), more.end());
  };
  for (size_t index = 0; index < item.images.size(); ++index) {
    append(encode(index == 0 ? "" : " "));
    try {
      const std::string file = read_media(item.images[index], access);
      for (const MediaPiece& piece : tower()->prepare(MediaKind::image, file)) {
        append(tokenizer().encode(piece.markup));
        piece.append_rows(input.tokens, input.media);
      }
    } catch (const Error& error) {
      fail("has a fault in image {}: {}", index + 1, error.what());
    }
    // Only text is ever cut.
    if (std::ssize(input.tokens) > info().context_tokens) {
      fail("has {} tokens up to image {}, but this model's maximum context length is {}",
           input.tokens.size(), index + 1, info().context_tokens);
    }
  }
  append(encode(item.text.empty() ? "" : " " + item.text));
  return input;
}

RowRange Embedder::pooled_rows(int tokens, int prompt_tokens) const {
  const int first = std::min(prompt_tokens, tokens - 1);
  switch (settings_.pooling) {
    case Pooling::first:
      return {first, 1};
    case Pooling::last:
      return {tokens - 1, 1};
    default:
      return {first, tokens - first};
  }
}

EncoderInputs Embedder::prepare(std::span<const EmbedItem> items,
                                const EmbedOptions& options) const {
  if (options.dimensions > info().width) {
    fail("{} dimensions are more than this model's {}", options.dimensions, info().width);
  }
  const std::string prompt = choose_prompt(options);
  const size_t limit = info().context_tokens;
  const size_t prompt_tokens = prompt.empty() ? 0 : begin_text(prompt).size();
  if (prompt_tokens + closing_.size() >= limit) {
    fail("the prompt has {} tokens, which leaves none of this model's {} for an input",
         prompt_tokens, limit);
  }

  EncoderInputs inputs;
  const auto tokenize = [&](size_t index) {
    const EmbedItem& item = items[index];
    return item.tokens.empty() && item.images.empty() ? begin_text(prompt + item.text)
                                                      : item.tokens;
  };
  tokenize_each(items.size(), tokenize, [&](size_t index, std::vector<int32_t> own_tokens) {
    const EmbedItem& item = items[index];
    const bool is_text = item.tokens.empty();
    check_tokens(item.tokens, vocabulary());
    EncoderInput input{.tokens = std::move(own_tokens)};
    std::vector<int32_t>& tokens = input.tokens;
    if (!item.images.empty()) {
      try {
        input = begin_document(prompt, item, options.access);
      } catch (const Error& error) {
        throw BadItem(index, error.what());
      }
    }
    const std::span closing = is_text ? std::span(closing_) : std::span<const int32_t>();
    if (tokens.size() + closing.size() > limit && !options.truncates) {
      refuse_length(index, tokens.size() + closing.size(), info().context_tokens);
    }
    tokens.resize(std::min(tokens.size(), limit - closing.size()));
    tokens.insert(tokens.end(), closing.begin(), closing.end());
    tokens.shrink_to_fit();
    if (tokens.empty()) {
      throw BadItem(index, "is empty");
    }
    const size_t skipped = is_text && !settings_.pools_prompt ? prompt_tokens : 0;
    input.pooled = pooled_rows(static_cast<int>(tokens.size()), static_cast<int>(skipped));
    inputs.add(std::move(input));
  });
  return inputs;
}

std::vector<std::vector<float>> Embedder::finish(const EncoderInputs& inputs,
                                                 std::span<const float> vectors,
                                                 const EmbedOptions& options) const {
  constexpr double kLeastLength = 1e-12;
  const size_t width = info().width;
  const size_t kept = options.dimensions > 0 ? options.dimensions : width;
  const bool normalizes =
      options.normalize.value_or(settings_.normalizes || options.dimensions > 0);
  std::vector<std::vector<float>> embeddings;
  for (size_t index = 0; index < inputs.size(); ++index) {
    const std::span pooled = vectors.subspan(index * width, kept);
    std::vector<float>& vector = embeddings.emplace_back(pooled.begin(), pooled.end());
    if (normalizes) {
      const double squares = std::inner_product(vector.begin(), vector.end(), vector.begin(), 0.0);
      scale(vector, 1 / std::max(std::sqrt(squares), kLeastLength));
    } else if (settings_.pooling == Pooling::sum_over_root_of_count) {
      scale(vector, std::sqrt(inputs[index].pooled.count));
    }
  }
  return embeddings;
}

}  // namespace sloop
