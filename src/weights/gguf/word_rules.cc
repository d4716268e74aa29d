#include "weights/gguf/word_rules.h"

#include <fmt/core.h>

#include <string>

#include "base/printable.h"

namespace sloop::gguf {
namespace {

// The patterns of the publishers' tokenizer.json files.
constexpr std::string_view kGpt2 =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr std::string_view kLlama3 =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen2 = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
                                    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen35 =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N})"
    R"(| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kTekken =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kGpt4o =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kDigit = R"(\p{N})";

constexpr std::array kWordRules = {
    WordRules{.names = "gpt-2 phi-2 mellum", .patterns = {kGpt2}},
    WordRules{.names = "mpt olmo", .patterns = {kGpt2}, .nfc = true},
    WordRules{.names = "smollm starcoder refact command-r exaone", .patterns = {kDigit, kGpt2}},
    WordRules{.names = "llama-bpe llama3 llama-v3 falcon3",
              .patterns = {kLlama3},
              .ignore_merges = true,
              .adds_bos = true},
    WordRules{.names = "dbrx smaug-bpe", .patterns = {kLlama3}},
    WordRules{.names = "minicpm5", .patterns = {R"(\p{N}{1,3})", kLlama3}, .ignore_merges = true},
    WordRules{.names = "qwen2 deepseek-r1-qwen", .patterns = {kQwen2}, .nfc = true},
    WordRules{.names = "qwen35", .patterns = {kQwen35}, .nfc = true},
    WordRules{.names = "tekken pixtral nemotron-3.5-embed",
              .patterns = {kTekken},
              .ignore_merges = true,
              .adds_bos = true},
    WordRules{.names = "gpt-4o llama4", .patterns = {kGpt4o}},
};

}  // namespace

const WordRules& find_word_rules(const Metadata& metadata) {
  constexpr std::string_view kKey = "tokenizer.ggml.pre";
  const std::string_view name = metadata.text(kKey).value_or("");
  const std::string word = fmt::format(" {} ", name);
  std::string known;
  for (const WordRules& rules : kWordRules) {
    if (fmt::format(" {} ", rules.names).find(word) != std::string::npos) {
      return rules;
    }
    known += fmt::format(" {}", rules.names);
  }
  metadata.refuse(kKey, fmt::format("is {}, but the known ways to cut text into words are:{}",
                                    name.empty() ? "missing" : printable(name), known));
}

}  // namespace sloop::gguf
