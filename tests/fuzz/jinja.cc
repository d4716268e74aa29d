// Any template, given a conversation, renders or fails with an Error.

#include <cstdint>
#include <string_view>

#include "text/jinja/json_values.h"
#include "text/jinja/template.h"

namespace {

constexpr std::string_view kVariables = R"({
  "messages": [
    {"role": "system", "content": " Be brief.\n"},
    {"role": "user", "content": [{"type": "text", "text": "Où? 🦜"}, {"type": "image"}]},
    {"role": "assistant", "content": "<think>a</think>b", "reasoning_content": "c", "tool_calls": [
      {"id": "1", "function": {"name": "f", "arguments": {"k": [1, -2.5, null, true]}}}]},
    {"role": "tool", "tool_call_id": "1", "content": "{}"}],
  "tools": [{"type": "function", "function": {"name": "f", "parameters": {
    "type": "object", "properties": {"k": {"type": "array", "maxItems": 18446744073709551615}}}}}],
  "add_generation_prompt": true, "bos_token": "<s>", "n": 9223372036854775807})";

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const sloop::jinja::Value variables =
      sloop::jinja::value_from_json(kVariables, "variables");
  try {
    const std::string_view source(reinterpret_cast<const char*>(data), size);
    sloop::jinja::Template(source, "the template").render(variables.dict());
  } catch (const sloop::Error&) {
    return 0;
  }
  return 0;
}
