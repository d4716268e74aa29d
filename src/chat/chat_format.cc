#include "chat/chat_format.h"

#include <algorithm>

#include "base/error.h"
#include "chat/chat_settings.h"
#include "chat/chat_template.h"
#include "chat/output_parser.h"
#include "weights/checkpoint.h"

namespace sloop {
namespace {

constexpr std::string_view kChatMl = R"(
{%- for message in messages %}
  {{- '<|im_start|>' + message.role + '\n' + message.content + '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
  {{- '<|im_start|>assistant\n' }}
{%- endif %})";

bool ends_inside_reasoning(const MarkedText& prompt) {
  const std::string_view text = prompt.bytes();
  const size_t end = text.find_last_not_of(" \n") + 1;
  return text.substr(0, end).ends_with(kOpenReasoning) &&
         !prompt.has_data(end - kOpenReasoning.size(), end);
}

// A placeholder with nothing behind it would get an answer about an image that was never seen.
void refuse_media(const Conversation& conversation) {
  for (size_t index = 0; index < conversation.messages.size(); ++index) {
    for (const ContentPart& part : conversation.messages[index].content) {
      if (part.kind != ContentPart::Kind::text) {
        fail("message {} has an image, video or audio part; only text is supported", index + 1);
      }
    }
  }
}

}  // namespace

ChatFormat ChatFormat::load(const std::filesystem::path& model) {
  const std::unique_ptr<Checkpoint> checkpoint = open_checkpoint(model);
  const ChatSettings settings = read_chat_settings(*checkpoint);
  std::unique_ptr<Tokenizer> tokenizer = load_tokenizer(*checkpoint);
  ChatFormat format;
  format.sampling_defaults_ = settings.sampling;

  std::vector<int32_t>& stops = format.stop_tokens_ = settings.stop_tokens;
  if (const auto name = settings.named_tokens.find("eos_token");
      name != settings.named_tokens.end()) {
    if (const std::optional<int32_t> token = tokenizer->find(name->second)) {
      stops.push_back(*token);
    }
  }
  std::ranges::sort(stops);
  stops.erase(std::ranges::unique(stops).begin(), stops.end());

  if (settings.chat_template) {
    format.template_ = std::make_shared<ChatTemplate>(settings);
    tokenizer->reserve_tokens_in(settings.chat_template->text);
    tokenizer->reserve_tokens_in(settings.tool_template.value_or(TemplateSource()).text);
  }
  tokenizer->reserve_tokens_in(kOpenReasoning);
  tokenizer->reserve_tokens_in(kCloseReasoning);
  format.tokenizer_ = std::move(tokenizer);
  return format;
}

ChatFormat ChatFormat::plain_bytes() {
  ChatFormat format;
  format.tokenizer_ = make_byte_tokenizer();
  format.template_ = std::make_shared<ChatTemplate>(
      ChatSettings{.chat_template = {{std::string(kChatMl), "the built-in template"}}});
  return format;
}

MarkedText ChatFormat::render(const Conversation& conversation) const {
  if (!has_template()) {
    fail(
        "the checkpoint has no chat template in chat_template.jinja, chat_template.json or "
        "tokenizer_config.json, so it can only continue a plain text");
  }
  MarkedText prompt = template_->render(conversation);
  // Some templates open the reasoning whatever they are told.
  if (conversation.thinking == Thinking::off && ends_inside_reasoning(prompt)) {
    prompt.append(fmt::format("\n{}\n\n", kCloseReasoning), Origin::markup);
  }
  return prompt;
}

Prompt ChatFormat::encode(const Conversation& conversation) const {
  refuse_media(conversation);
  const MarkedText text = render(conversation);
  return {tokenizer_->encode_marked(text), ends_inside_reasoning(text)};
}

Prompt ChatFormat::encode_completion(std::string_view text) const {
  Prompt prompt = {tokenizer_->opening_tokens(), ends_inside_reasoning({text, Origin::markup})};
  const std::vector<int32_t> tokens = tokenizer_->encode(text);
  prompt.tokens.insert(prompt.tokens.end(), tokens.begin(), tokens.end());
  return prompt;
}

}  // namespace sloop
