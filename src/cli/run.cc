#include <filesystem>
#include <limits>
#include <random>
#include <utility>

#include "base/error.h"
#include "base/text_file.h"
#include "chat/messages_json.h"
#include "cli/commands.h"
#include "cli/console/console.h"
#include "cli/console/interrupt.h"
#include "cli/console/line_reader.h"
#include "cli/loading/loading.h"
#include "cli/reply.h"

namespace sloop::cli {
namespace {

// Random weights have no stop token.
constexpr int kRandomReplyTokens = 128;
// Recurrent states that a chat keeps, to resume from in its next turn.
constexpr int kChatSnapshots = 3;

CompletionRequest reply_settings(const OpenedModel& opened, const RunOptions& options) {
  const SamplingSettings& defaults = opened.chat_format().sampling_defaults();
  const SamplingFlags& flags = options.sampling;
  const bool endless = options.max_tokens == 0 && opened.options().random_weights;
  return {
      .sampling = {.temperature = flags.temperature.value_or(defaults.temperature),
                   .top_k = flags.top_k.value_or(defaults.top_k),
                   .top_p = flags.top_p.value_or(defaults.top_p),
                   .min_p = flags.min_p.value_or(defaults.min_p),
                   .presence_penalty = flags.presence_penalty.value_or(defaults.presence_penalty),
                   .frequency_penalty =
                       flags.frequency_penalty.value_or(defaults.frequency_penalty),
                   .repetition_penalty =
                       flags.repetition_penalty.value_or(defaults.repetition_penalty),
                   .seed = flags.seed.value_or(std::random_device()())},
      .max_tokens = options.max_tokens > 0 ? options.max_tokens
                    : endless              ? std::optional(kRandomReplyTokens)
                                           : std::nullopt,
  };
}

Message question(std::vector<ContentPart> media, std::string text) {
  media.push_back({.value = std::move(text)});
  return {.content = std::move(media)};
}

// Before the model is downloaded and loaded.
void check_media_files(const std::vector<ContentPart>& media) {
  for (const ContentPart& part : media) {
    std::error_code unreadable;
    if (part.value.find("://") == std::string::npos &&
        !std::filesystem::is_regular_file(part.value, unreadable)) {
      fail("{} is not a file", part.value);
    }
  }
}

// All that the options say is to be answered, or the start of a chat.
Conversation read_conversation(const RunOptions& options) {
  Conversation conversation;
  std::vector<Message>& messages = conversation.messages;
  if (const auto& path = options.messages_file) {
    conversation = read_messages_json(read_file_or_input(*path), name_of_input(*path));
  } else if (options.prompt_file) {
    messages.push_back(question(options.media, read_file_or_input(*options.prompt_file)));
  } else if (options.prompt) {
    messages.push_back(question(options.media, *options.prompt));
  }
  if (options.system) {
    if (!messages.empty() && messages.front().role == Role::system) {
      fail("{} has a system message already, so --system cannot add one", *options.messages_file);
    }
    messages.insert(messages.begin(), text_message(Role::system, *options.system));
  }
  if (options.thinking != Thinking::model_default) {
    conversation.thinking = options.thinking;
  }
  return conversation;
}

OutputFormat read_output_format(const RunOptions& options) {
  if (options.schema_file) {
    return {OutputFormat::Kind::json_schema, read_text_file(*options.schema_file)};
  }
  return {options.json ? OutputFormat::Kind::json_object : OutputFormat::Kind::text};
}

ToolChoice read_tool_choice(const std::string& choice) {
  if (choice == "auto" || choice == "none") {
    return {choice == "auto" ? ToolChoice::Mode::automatic : ToolChoice::Mode::none};
  }
  return {ToolChoice::Mode::required,
          choice == "required" ? std::vector<std::string>() : std::vector{choice}};
}

// Makes the job of each reply, as the options ask.
class Jobs {
 public:
  Jobs(const OpenedModel& opened, const RunOptions& options, OutputFormat output)
      : format_(&opened.chat_format()),
        options_(&options),
        output_(std::move(output)),
        settings_(reply_settings(opened, options)),
        builder_(*format_),
        compiler_(make_grammar_compiler(*format_, builder_.call_markup())) {}

  CompletionJob answer(const Conversation& conversation) {
    return make(ChatInput{.conversation = conversation,
                          .tool_choice = read_tool_choice(options_->tool_choice.value_or("auto")),
                          .output = output_});
  }

  CompletionJob continuation(const std::string& text) {
    return make(RawInput{.prompts = {text}, .output = output_});
  }

 private:
  CompletionJob make(std::variant<ChatInput, RawInput> input) {
    CompletionRequest request = settings_;
    request.input = std::move(input);
    try {
      // The engine refuses a prompt that is too long, in a user's terms.
      CompletionJob job(*format_, builder_, std::numeric_limits<int>::max(), std::move(request));
      if (!job.grammar().empty()) {
        job.constrain(*compiler_.compile(job.grammar()));
      }
      return job;
    } catch (const SchemaError& error) {
      fail(
          "{}: {}",
          error.tool ? fmt::format("tool {}", *error.tool + 1) : options_->schema_file.value_or(""),
          error.what());
    }
  }

  const ChatFormat* format_;
  const RunOptions* options_;
  OutputFormat output_;
  CompletionRequest settings_;
  PromptBuilder builder_;
  GrammarCompiler compiler_;
};

int answer_once(const OpenedModel& opened, const Conversation& conversation,
                const RunOptions& options, Jobs& jobs) {
  const bool continues = !opened.chat_format().has_template() && !options.messages_file &&
                         !options.system && options.media.empty();
  CompletionJob job = continues ? jobs.continuation(conversation.messages[0].content[0].value)
                                : jobs.answer(conversation);
  const std::vector<int32_t>& prompt = job.requests().front().prompt;
  const int max_tokens = job.requests().front().max_tokens.value_or(0);

  EngineOptions sizes = opened.options().engine;
  MemoryPlan plan = plan_memory(opened.model(), sizes);
  check_prompt(prompt, opened.model(), plan.options);
  // Unless a context was asked for, take memory only for what this reply can reach.
  const auto reach = static_cast<int64_t>(prompt.size()) + max_tokens;
  if (sizes.context_tokens == 0 && max_tokens > 0 && reach < plan.options.context_tokens) {
    sizes.context_tokens = static_cast<int>(reach);
    plan = plan_memory(opened.model(), sizes);
  }

  const auto engine = load_engine(opened, plan, {.prefix_cache_bytes = 0});
  if (continues) {
    write_notice("this model has no chat template, so it continues the prompt");
  }
  return stream_reply(*engine, std::move(job)).interrupted ? kInterruptedStatus : 0;
}

// Answers the last message and adds the reply, or takes the message back if Ctrl-C left no answer.
// Returns whether the reply ran to its end.
bool take_turn(Engine& engine, Jobs& jobs, Conversation& conversation) {
  const Reply reply = stream_reply(engine, jobs.answer(conversation));
  if (reply.interrupted && reply.answer.empty()) {
    conversation.messages.pop_back();
  } else {
    conversation.messages.push_back(text_message(Role::assistant, reply.answer));
    if (!reply.reasoning.empty()) {
      conversation.messages.back().reasoning = reply.reasoning;
    }
  }
  return !reply.interrupted;
}

int chat(const OpenedModel& opened, const Conversation& opening,
         const std::vector<ContentPart>& media, Jobs& jobs) {
  if (!opened.chat_format().has_template()) {
    fail("{} has no chat template; give it a text to continue with --prompt",
         opened.options().model);
  }
  EngineOptions sizes = opened.options().engine;
  sizes.snapshots = kChatSnapshots;
  const auto engine = load_engine(opened, plan_memory(opened.model(), sizes), {});
  LineReader reader;
  write_notice(reader.is_interactive()
                   ? R"(Ctrl-C stops a reply, /clear starts over, /exit or Ctrl-D leaves. )"
                     R"(""" opens and closes a longer message.)"
                   : "each line of stdin is one message; --prompt-file - reads it all as one");

  Conversation conversation = opening;
  for (auto text = reader.read_message(); text && text != "/exit"; text = reader.read_message()) {
    if (text->find_first_not_of(" \t") == std::string::npos) {
      continue;
    }
    if (text == "/clear") {
      conversation = opening;
      continue;
    }
    const bool is_first = conversation.messages.size() == opening.messages.size();
    conversation.messages.push_back(is_first ? question(media, *text)
                                             : text_message(Role::user, *text));
    try {
      if (!take_turn(*engine, jobs, conversation) && !reader.is_interactive()) {
        return kInterruptedStatus;
      }
    } catch (const Error& error) {
      if (!reader.is_interactive()) {
        throw;
      }
      conversation.messages.pop_back();
      write_notice(fmt::format("sloop: {} (/clear starts over)", error.what()));
    }
  }
  return 0;
}

}  // namespace

int run(OpenOptions open_options, const RunOptions& options) {
  check_media_files(options.media);
  const Conversation conversation = read_conversation(options);
  open_options.media_access = MediaAccess::anywhere();
  if (open_options.tower == TowerUse::automatic && options.media.empty() &&
      !has_media(conversation)) {
    open_options.tower = TowerUse::off;
  }
  OutputFormat output = read_output_format(options);
  const OpenedModel opened = open_model(open_options, TextUse::chat);
  Jobs jobs(opened, options, std::move(output));
  const bool once = options.prompt || options.prompt_file || options.messages_file;
  return once ? answer_once(opened, conversation, options, jobs)
              : chat(opened, conversation, options.media, jobs);
}

}  // namespace sloop::cli
