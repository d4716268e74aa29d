#include "weights/gguf/tokenizer.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <string_view>
#include <unordered_set>
#include <utility>

#include "base/printable.h"
#include "base/text_file.h"
#include "weights/gguf/word_rules.h"

namespace sloop::gguf {
namespace {

constexpr std::string_view kTokensKey = "tokenizer.ggml.tokens";
constexpr std::string_view kModelKey = "tokenizer.ggml.model";
// Finding the merges of a SentencePiece token takes the square of its length.
constexpr size_t kMaxTokenBytes = 1024;

enum class TokenType : uint8_t { normal = 1, unknown, control, user_defined, unused, byte };

// GGUF has room for one stop token, and chat models often have two or three.
constexpr std::array<std::string_view, 11> kEndsOfTurn = {
    "<|im_end|>",    "<|endoftext|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>",      "<|end|>",
    "<end_of_turn>", "<turn|>",       "<eos>",      "</s>",       "<｜end▁of▁sentence｜>"};

// Builds JSON text directly, since a tree of half a million strings would slow every start.
std::string quote(std::string_view text) {
  std::string result = "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\' || static_cast<uint8_t>(letter) < ' ') {
      result += fmt::format("\\u{:04x}", static_cast<int>(letter));
    } else {
      result += letter;
    }
  }
  return result + '"';
}

void add_item(std::string& list, std::string_view item) {
  list.append(list.empty() ? "" : ",").append(item);
}

class Vocabulary {
 public:
  explicit Vocabulary(const Metadata& metadata)
      : metadata_(metadata), names_(metadata.texts(kTokensKey)) {
    const std::vector<double> types = per_token("tokenizer.ggml.token_type", 1);
    for (int id = 0; id < size(); ++id) {
      if (names_[id].size() > kMaxTokenBytes) {
        metadata.refuse(
            kTokensKey,
            fmt::format("has a token, number {}, over the limit of {} bytes", id, kMaxTokenBytes));
      }
      const bool known = types[id] >= 1 && types[id] <= static_cast<int>(TokenType::byte);
      types_.push_back(known ? static_cast<TokenType>(static_cast<int>(types[id]))
                             : TokenType::normal);
      // Some converters of Gemma 4 leave it ordinary text.
      if (names_[id] == "<eos>" && metadata.text(kModelKey) == "gemma4") {
        types_.back() = TokenType::control;
      }
    }
  }

  [[nodiscard]] int size() const { return static_cast<int>(names_.size()); }
  [[nodiscard]] std::string_view name(int id) const { return names_[id]; }
  [[nodiscard]] TokenType type(int id) const { return types_[id]; }

  [[nodiscard]] std::vector<double> per_token(std::string_view key, double absent) const {
    std::vector<double> values = metadata_.numbers(key);
    if (!values.empty() && values.size() != names_.size()) {
      metadata_.refuse(key, fmt::format("has {} items for {} tokens", values.size(), size()));
    }
    values.resize(names_.size(), absent);
    return values;
  }

  // `role` is bos, eos, unknown and so on.
  [[nodiscard]] std::optional<int> token(std::string_view role) const {
    const std::string key = fmt::format("tokenizer.ggml.{}_token_id", role);
    const std::optional<double> id = metadata_.number(key);
    if (!id) {
      return usual_token(role);
    }
    // Some writers say "none" with -1, signed or not. Fine-tunes often name a padding token that
    // they never added to the vocabulary.
    if (*id == -1 || *id == UINT32_MAX || (role == "padding" && *id >= size())) {
      return std::nullopt;
    }
    if (*id >= size()) {
      metadata_.refuse(key, fmt::format("is {}, but there are {} tokens", *id, size()));
    }
    return metadata_.integer(key);
  }

 private:
  // Early files rely on SentencePiece's own numbering.
  [[nodiscard]] std::optional<int> usual_token(std::string_view role) const {
    constexpr std::array<std::string_view, 3> kFirstTokens = {"unknown", "bos", "eos"};
    const int id = static_cast<int>(std::ranges::find(kFirstTokens, role) - kFirstTokens.begin());
    const bool applies = metadata_.text(kModelKey) == "llama" && id < std::ssize(kFirstTokens) &&
                         id < size() && type(id) != TokenType::normal;
    return applies ? std::optional(id) : std::nullopt;
  }

  const Metadata& metadata_;
  std::vector<std::string_view> names_;
  std::vector<TokenType> types_;
};

// What differs between the kinds of tokenizer. The strings are JSON.
struct Pipeline {
  std::string normalizers;
  std::string pre_tokenizers;
  std::string decoders;
  std::string merges;
  bool byte_fallback = false;
  bool ignore_merges = false;
  bool adds_bos = false;
};

std::string listed_merges(const Metadata& metadata) {
  std::string merges;
  for (const std::string_view merge : metadata.texts("tokenizer.ggml.merges")) {
    add_item(merges, quote(merge));
  }
  return merges;
}

Pipeline byte_level_pipeline(const Metadata& metadata) {
  constexpr std::string_view kByteLevel =
      R"({"type":"ByteLevel","add_prefix_space":false,"trim_offsets":false,"use_regex":false})";
  const WordRules& rules = find_word_rules(metadata);
  Pipeline pipeline{.decoders = std::string(kByteLevel),
                    .ignore_merges = rules.ignore_merges,
                    .adds_bos = rules.adds_bos};
  if (metadata.flag("tokenizer.ggml.normalizer.nfc").value_or(rules.nfc)) {
    pipeline.normalizers = R"({"type":"NFC"})";
  }
  for (const std::string_view pattern : rules.patterns) {
    if (!pattern.empty()) {
      add_item(pipeline.pre_tokenizers, fmt::format(R"({{"type":"Split","pattern":{{"Regex":{}}},)"
                                                    R"("behavior":"Isolated","invert":false}})",
                                                    quote(pattern)));
    }
  }
  add_item(pipeline.pre_tokenizers, kByteLevel);
  pipeline.merges = listed_merges(metadata);
  return pipeline;
}

// SentencePiece lists no merges: it joins any two neighbours that make a token, best score first.
std::string merges_from_scores(const Metadata& metadata, const Vocabulary& vocabulary) {
  const std::vector<double> scores = vocabulary.per_token("tokenizer.ggml.scores", 0);
  std::vector<int> ids(vocabulary.size());
  std::iota(ids.begin(), ids.end(), 0);
  std::erase_if(ids, [&](int id) { return vocabulary.type(id) != TokenType::normal; });
  std::ranges::stable_sort(ids, [&](int left, int right) { return scores[left] > scores[right]; });

  std::unordered_set<std::string_view> names;
  for (const int id : ids) {
    names.insert(vocabulary.name(id));
  }
  std::string merges;
  for (const int id : ids) {
    const std::string_view name = vocabulary.name(id);
    for (size_t cut = 1; cut < name.size(); ++cut) {
      if (names.contains(name.substr(0, cut)) && names.contains(name.substr(cut))) {
        add_item(merges,
                 fmt::format("[{},{}]", quote(name.substr(0, cut)), quote(name.substr(cut))));
      }
    }
    if (merges.size() > kMaxTextFileBytes) {
      metadata.refuse(kTokensKey,
                      fmt::format("implies merges over the limit of {} bytes", kMaxTextFileBytes));
    }
  }
  return merges;
}

// BPE over whole texts, in which a visible mark stands for each space.
Pipeline sentence_piece_pipeline(const Metadata& metadata, std::string merges, bool adds_space) {
  Pipeline pipeline{.decoders = R"({"type":"Replace","pattern":{"String":"▁"},"content":" "},)"
                                R"({"type":"ByteFallback"},{"type":"Fuse"})",
                    .merges = std::move(merges),
                    .byte_fallback = true,
                    .adds_bos = true};
  if (metadata.flag("tokenizer.ggml.add_space_prefix").value_or(adds_space)) {
    pipeline.normalizers = R"({"type":"Prepend","prepend":"▁"})";
    add_item(pipeline.decoders, R"({"type":"Strip","content":" ","start":1,"stop":0})");
  }
  add_item(pipeline.normalizers, R"({"type":"Replace","pattern":{"String":" "},"content":"▁"})");
  return pipeline;
}

Pipeline read_pipeline(const Metadata& metadata, const Vocabulary& vocabulary) {
  const std::string_view model = metadata.text(kModelKey).value_or("");
  if (model == "gpt2") {
    return byte_level_pipeline(metadata);
  }
  if (model == "llama") {
    return sentence_piece_pipeline(metadata, merges_from_scores(metadata, vocabulary),
                                   /*adds_space=*/true);
  }
  if (model == "gemma4") {
    return sentence_piece_pipeline(metadata, listed_merges(metadata), /*adds_space=*/false);
  }
  metadata.refuse(kModelKey,
                  fmt::format("is {}, but the known tokenizers are gpt2, llama and gemma4",
                              model.empty() ? "missing" : printable(model)));
}

// The tokens that go around a text.
std::string post_processor(const Metadata& metadata, const Vocabulary& vocabulary, bool adds_bos) {
  std::string pieces;
  std::string definitions;
  const auto add_token = [&](std::string_view role, bool usual) {
    const std::optional<int> id = vocabulary.token(role);
    // Gemma 4 needs it, though early files say otherwise.
    const bool is_needed = role == "bos" && metadata.text(kModelKey) == "gemma4";
    if (id && (is_needed ||
               metadata.flag(fmt::format("tokenizer.ggml.add_{}_token", role)).value_or(usual))) {
      add_item(pieces, fmt::format(R"({{"SpecialToken":{{"id":"{}","type_id":0}}}})", role));
      add_item(definitions, fmt::format(R"("{0}":{{"id":"{0}","ids":[{1}],"tokens":[{2}]}})", role,
                                        *id, quote(vocabulary.name(*id))));
    }
  };
  add_token("bos", adds_bos);
  add_item(pieces, R"({"Sequence":{"id":"A","type_id":0}})");
  add_token("eos", false);
  return fmt::format(R"({{"type":"TemplateProcessing","single":[{0}],)"
                     R"("pair":[{0},{{"Sequence":{{"id":"B","type_id":1}}}}],)"
                     R"("special_tokens":{{{1}}}}})",
                     pieces, definitions);
}

// Unused tokens only pad the list to the rows of the head. Left out, they are never sampled.
std::string token_ids(const Vocabulary& vocabulary) {
  std::string ids;
  for (int id = 0; id < vocabulary.size(); ++id) {
    if (vocabulary.type(id) != TokenType::unused) {
      add_item(ids, quote(vocabulary.name(id)) + ':' + std::to_string(id));
    }
  }
  return ids;
}

std::string added_tokens(const Metadata& metadata, const Vocabulary& vocabulary) {
  // Phi-3's tokens swallow the white space after them, which its files do not record.
  const bool is_phi3 =
      metadata.text("general.architecture") == "phi3" && metadata.text(kModelKey) == "llama";
  std::string tokens;
  for (int id = 0; id < vocabulary.size(); ++id) {
    const TokenType type = vocabulary.type(id);
    const bool special = type == TokenType::control || type == TokenType::unknown;
    if ((special || type == TokenType::user_defined) && !vocabulary.name(id).empty()) {
      const std::string_view name = vocabulary.name(id);
      const bool strips = is_phi3 && name != "<unk>" && name != "<s>" && name != "<|endoftext|>";
      add_item(tokens, fmt::format(R"({{"id":{},"content":{},"special":{},"normalized":false,)"
                                   R"("single_word":false,"lstrip":false,"rstrip":{}}})",
                                   id, quote(name), special, strips));
    }
  }
  return tokens;
}

}  // namespace

std::string tokenizer_json(const Metadata& metadata) {
  const Vocabulary vocabulary(metadata);
  if (vocabulary.size() == 0) {
    metadata.refuse(kTokensKey, "is missing, so the model can only be given token ids");
  }
  const Pipeline pipeline = read_pipeline(metadata, vocabulary);
  const std::optional<int> unknown =
      pipeline.byte_fallback ? vocabulary.token("unknown") : std::nullopt;
  return fmt::format(
      R"({{"version":"1.0","added_tokens":[{}],)"
      R"("normalizer":{{"type":"Sequence","normalizers":[{}]}},)"
      R"("pre_tokenizer":{{"type":"Sequence","pretokenizers":[{}]}},)"
      R"("post_processor":{},"decoder":{{"type":"Sequence","decoders":[{}]}},)"
      R"("model":{{"type":"BPE","unk_token":{},"byte_fallback":{},"ignore_merges":{},)"
      R"("vocab":{{{}}},"merges":[{}]}}}})",
      added_tokens(metadata, vocabulary), pipeline.normalizers, pipeline.pre_tokenizers,
      post_processor(metadata, vocabulary, pipeline.adds_bos), pipeline.decoders,
      unknown ? quote(vocabulary.name(*unknown)) : "null", pipeline.byte_fallback,
      pipeline.ignore_merges, token_ids(vocabulary), pipeline.merges);
}

std::string tokenizer_config_json(const Metadata& metadata) {
  const Vocabulary vocabulary(metadata);
  std::string fields;
  for (const auto& [role, field] : {std::pair("bos", "bos"), std::pair("eos", "eos"),
                                    std::pair("unknown", "unk"), std::pair("padding", "pad")}) {
    if (const std::optional<int> id = vocabulary.token(role)) {
      add_item(fields, fmt::format(R"("{}_token":{})", field, quote(vocabulary.name(*id))));
    }
  }
  return '{' + fields + '}';
}

std::optional<int> find_token(const Metadata& metadata, std::string_view name) {
  const std::vector<std::string_view> names = metadata.texts(kTokensKey);
  const auto found = std::ranges::find(names, name);
  return found == names.end() ? std::nullopt : std::optional<int>(found - names.begin());
}

std::vector<int> stop_tokens(const Metadata& metadata) {
  const Vocabulary vocabulary(metadata);
  if (vocabulary.size() == 0) {
    return {};
  }
  const std::array named = {vocabulary.token("eos"), vocabulary.token("eot"),
                            vocabulary.token("eom")};
  std::vector<int> stops;
  for (int id = 0; id < vocabulary.size(); ++id) {
    const bool ends_turn = vocabulary.type(id) == TokenType::control &&
                           std::ranges::count(kEndsOfTurn, vocabulary.name(id)) > 0;
    if (ends_turn || std::ranges::count(named, std::optional(id)) > 0) {
      stops.push_back(id);
    }
  }
  return stops;
}

}  // namespace sloop::gguf
