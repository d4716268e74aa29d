#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/error.h"
#include "chat/chat_format.h"
#include "chat/messages_json.h"
#include "chat/output_parser.h"

namespace sloop {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

OutputDelta parse(std::string_view output, bool inside_reasoning) {
  const auto tokenizer = make_byte_tokenizer();
  OutputParser parser(*tokenizer, {.inside_reasoning = inside_reasoning});
  OutputDelta whole;
  const auto add = [&](const OutputDelta& delta) {
    whole.reasoning += delta.reasoning;
    whole.answer += delta.answer;
  };
  for (const int32_t token : tokenizer->encode(output)) {
    add(parser.push(token));
  }
  add(parser.finish());
  return whole;
}

TEST(OutputParser, SplitsReasoningThatThePromptOpened) {
  EXPECT_THAT(parse("a\n\nb\n</think>\n\n  c\n", true), FieldsAre("a\n\nb", "  c\n"));
  EXPECT_THAT(parse("</think>c", true), FieldsAre("", "c"));
  EXPECT_THAT(parse("a <</thin> </think>c</think>", true), FieldsAre("a <</thin>", "c</think>"));
}

TEST(OutputParser, SplitsReasoningThatTheModelOpens) {
  EXPECT_THAT(parse("\n<think>\na\n</think>\n\nb", false), FieldsAre("a", "b"));
}

TEST(OutputParser, LeavesAnAnswerAsItIs) {
  for (const char* answer : {" a\n", "a <think>b</think>", "<thing>", "<thi", "\n", ""}) {
    EXPECT_THAT(parse(answer, false), FieldsAre("", answer));
  }
}

TEST(OutputParser, LosesNothingWhenCutShort) {
  EXPECT_THAT(parse("a </thi", true), FieldsAre("a </thi", ""));
  EXPECT_THAT(parse("a\xF0\x9F", true), FieldsAre("a\uFFFD", ""));
}

TEST(OutputParser, HoldsBackOnlyWhatMayBeATag) {
  const auto tokenizer = make_byte_tokenizer();
  OutputParser parser(*tokenizer, {.inside_reasoning = true});
  EXPECT_EQ(parser.push('a').reasoning, "a");
  EXPECT_EQ(parser.push('<').reasoning, "");
  EXPECT_EQ(parser.push('b').reasoning, "<b");
}

TEST(StreamDecoder, GivesACharacterOnceItIsWhole) {
  const auto tokenizer = make_byte_tokenizer();
  StreamDecoder decoder(*tokenizer);
  std::vector<std::string> pieces;
  for (const int32_t token : tokenizer->encode("🦜\xFF\xE4z")) {
    pieces.push_back(decoder.push(token));
  }
  EXPECT_THAT(pieces, ElementsAre("", "", "", "🦜", "\uFFFD", "", "\uFFFDz"));
  EXPECT_EQ(decoder.finish(), "");
}

TEST(ChatFormat, PlainBytesAreChatMl) {
  const Prompt prompt =
      ChatFormat::plain_bytes().encode({.messages = {text_message(Role::user, "é\xFF")}});
  EXPECT_EQ(std::string(prompt.tokens.begin(), prompt.tokens.end()),
            "<|im_start|>user\né\xFF<|im_end|>\n<|im_start|>assistant\n");
  EXPECT_THAT(prompt.tokens, testing::Each(testing::Ge(0)));
}

TEST(MessagesJson, ReadsARequest) {
  const Conversation conversation = read_messages_json(R"({
    "messages": [
      {"role": "Developer", "content": "a"},
      {"role": "assistant", "content": null, "reasoning": "b",
       "tool_calls": [{"id": "c", "function": {"name": "f", "arguments": {"z": 1, "a": 2}}}]},
      {"role": "tool", "tool_call_id": "c",
       "content": [{"type": "text", "text": "d"}, {"type": "image_url", "image_url": {"url": "e"}}]}],
    "tools": [{"type": "function", "function": {"name": "f"}}],
    "reasoning_effort": "low",
    "chat_template_kwargs": {"enable_thinking": false}})",
                                                       "request");
  const std::vector<Message>& messages = conversation.messages;
  ASSERT_EQ(messages.size(), 3);
  EXPECT_EQ(messages[0].role, Role::system);
  EXPECT_EQ(messages[1].reasoning, "b");
  EXPECT_THAT(messages[1].tool_calls, ElementsAre(FieldsAre("c", "f", R"({"z": 1, "a": 2})")));
  EXPECT_THAT(messages[2].content, ElementsAre(FieldsAre(ContentPart::Kind::text, "d"),
                                               FieldsAre(ContentPart::Kind::image, "e")));
  EXPECT_EQ(conversation.tools.size(), 1);
  EXPECT_EQ(conversation.thinking, Thinking::off);
  EXPECT_THAT(conversation.template_options, HasSubstr(R"("reasoning_effort": "low")"));
}

TEST(MessagesJson, NamesTheFault) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"[\n{]", "m.json is not valid JSON: parse error at line 2"},
      {std::string(1000, '['), "m.json nests deeper"},
      {"{}", "m.json: expected a list of messages"},
      {"[]", "m.json: there are no messages"},
      {R"(["hi"])", "message 1: expected an object, found a string"},
      {R"([{"role": "user", "content": ""}, {"content": ""}])", R"(message 2: "role" is missing)"},
      {R"([{"role": "bot\n"}])", R"(message 1: the role "bot\n" is not)"},
      {R"([{"role": "user"}])", R"(message 1: "content" is missing)"},
      {R"([{"role": "user", "content": 1}])", R"("content" must be a string or a list)"},
      {R"([{"role": "user", "content": [{"type": "file"}]}])", R"(part 1: the type "file")"},
      {R"([{"role": "assistant", "tool_calls": [{}]}])", R"(tool call 1: "name" is missing)"},
      {R"({"messages": [{"role": "assistant"}], "tools": [1]})", "tool 1: expected an object"},
  };
  for (const auto& fault : cases) {
    EXPECT_THAT([&] { read_messages_json(fault.first, "m.json"); },
                ThrowsMessage<Error>(HasSubstr(fault.second)));
  }
}

}  // namespace
}  // namespace sloop
